// Concat and Slice: each is the other's backward pass.
#include <fmt/format.h>

#include "engine/kernels/parallel.h"
#include "engine/layers/layout.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferConcat(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const int axis = CanonicalAxis(std::get<AxisOptions>(spec.options).axis, bottoms[0]);
  Shape out = bottoms[0];
  for (size_t i = 1; i < bottoms.size(); ++i) {
    Shape aligned = bottoms[i];
    if (aligned.size() == out.size()) aligned[axis] = out[axis];
    if (aligned != out) {
      throw InputError(fmt::format(R"(its bottoms may differ only on axis {}, but "{}" is {} and "{}" is {})",
                                   axis, spec.bottoms[0], ToString(bottoms[0]), spec.bottoms[i],
                                   ToString(bottoms[i])));
    }
    out[axis] += bottoms[i][axis];
  }
  return {.tops = {out}, .mixes_samples = axis == 0};
}

Signature InferSlice(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const auto& options = std::get<SliceOptions>(spec.options);
  const int axis = CanonicalAxis(options.axis, bottoms[0]);
  const int64_t size = bottoms[0][axis];
  const auto parts = static_cast<int64_t>(spec.tops.size());
  std::vector<int64_t> ends = options.points;
  if (ends.empty() && size % parts != 0) {
    throw InputError(fmt::format("cannot cut {} into {} equal parts. Give slice_point", size, parts));
  }
  for (int64_t i = 1; options.points.empty() && i < parts; ++i) ends.push_back(i * (size / parts));
  ends.push_back(size);

  Signature signature{.mixes_samples = axis == 0};
  int64_t begin = 0;
  for (const int64_t end : ends) {
    if (end <= begin)
      throw InputError(fmt::format("its slice points must rise, and lie between 0 and {}", size));
    signature.tops.push_back(bottoms[0]);
    signature.tops.back()[axis] = end - begin;
    begin = end;
  }
  return signature;
}

// A whole blob and its parts along one axis.
class Parts {
 public:
  Parts(const Shape& whole, const std::vector<Shape>& parts, int axis) {
    const AxisView view(whole, CanonicalAxis(axis, whole));
    rows_ = view.outer;
    starts_.push_back(0);
    for (const Shape& part : parts)
      starts_.push_back(starts_.back() + part[CanonicalAxis(axis, part)] * view.inner);
  }

  void Insert(size_t part, const float* in, Gradient whole) const {
    CopyRows(part, in, width(part), whole + starts_[part], starts_.back());
  }

  void Extract(size_t part, const float* whole, Gradient out) const {
    if (out) CopyRows(part, whole + starts_[part], starts_.back(), out, width(part));
  }

 private:
  int64_t width(size_t part) const { return starts_[part + 1] - starts_[part]; }

  void CopyRows(size_t part, const float* in, int64_t in_stride, Gradient out, int64_t out_stride) const {
    const int64_t columns = width(part);
    ParallelFor(rows_, columns, [=](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        (out + row * out_stride).Write(0, columns, [=](int64_t i) { return in[row * in_stride + i]; });
      }
    });
  }

  int64_t rows_;
  std::vector<int64_t> starts_;
};

class Concat final : public Layer {
 public:
  explicit Concat(const LayerSetup& setup)
      : parts_(setup.tops[0], setup.bottoms, setup.options<AxisOptions>().axis) {}

  void Forward(const Pass& pass) override {
    for (size_t i = 0; i < pass.bottoms.size(); ++i) parts_.Insert(i, pass.bottoms[i], {pass.tops[0]});
  }

  void Backward(const Pass& pass) override {
    for (size_t i = 0; i < pass.bottoms.size(); ++i)
      parts_.Extract(i, pass.top_gradients[0], pass.bottom_gradients[i]);
  }

 private:
  Parts parts_;
};

class Slice final : public Layer {
 public:
  explicit Slice(const LayerSetup& setup)
      : parts_(setup.bottoms[0], setup.tops, setup.options<SliceOptions>().axis) {}

  void Forward(const Pass& pass) override {
    for (size_t i = 0; i < pass.tops.size(); ++i) parts_.Extract(i, pass.bottoms[0], {pass.tops[i]});
  }

  void Backward(const Pass& pass) override {
    for (size_t i = 0; i < pass.tops.size(); ++i)
      parts_.Insert(i, pass.top_gradients[i], pass.bottom_gradients[0]);
  }

 private:
  Parts parts_;
};

}  // namespace

const LayerType kConcatLayer{"Concat", {1, LayerType::kAny}, {1, 1}, InferConcat, MakeLayer<Concat>};
const LayerType kSliceLayer{"Slice", {1, 1}, {1, LayerType::kAny}, InferSlice, MakeLayer<Slice>};

}  // namespace numagrad
