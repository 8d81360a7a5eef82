// Flatten and Reshape, which keep Caffe's order of elements.
#include <fmt/format.h>

#include <utility>

#include "engine/layers/elementwise.h"
#include "engine/layers/layout.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

// `in` with its axes [first, last) replaced.
Shape Spliced(const Shape& in, int64_t first, int64_t last, const Shape& replacement) {
  Shape out(in.begin(), in.begin() + first);
  out.insert(out.end(), replacement.begin(), replacement.end());
  out.insert(out.end(), in.begin() + last, in.end());
  return out;
}

Signature InferFlatten(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const auto& options = std::get<FlattenOptions>(spec.options);
  const Shape& in = bottoms[0];
  const int first = CanonicalAxis(options.axis, in);
  const int last = CanonicalAxis(options.end_axis, in) + 1;
  if (last <= first)
    throw InputError(fmt::format("end_axis {} is before axis {}", options.end_axis, options.axis));
  return {.tops = {Spliced(in, first, last, {Count(in, first, last)})}};
}

Signature InferReshape(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const auto& options = std::get<ReshapeOptions>(spec.options);
  const Shape& in = bottoms[0];
  const auto rank = static_cast<int64_t>(in.size());
  const int64_t first = options.axis >= 0 ? options.axis : rank + options.axis + 1;
  const int64_t last = options.num_axes == -1 ? rank : first + options.num_axes;
  const auto refusal = [&] {
    return InputError(fmt::format("cannot give its bottom, {}, the shape {} at axis {}", ToString(in),
                                  ToString(options.shape), options.axis));
  };
  if (first < 0 || first > last || last > rank) throw refusal();

  Shape dims = options.shape;
  int64_t* inferred = nullptr;
  int64_t left = Count(in, first, last);
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 0 && first + i < in.size()) dims[i] = in[first + i];
    if (dims[i] == -1 && inferred == nullptr) {
      inferred = &dims[i];
    } else if (dims[i] <= 0 || left % dims[i] != 0) {
      throw refusal();
    } else {
      left /= dims[i];
    }
  }
  if (inferred != nullptr) *inferred = std::exchange(left, 1);
  if (left != 1) throw refusal();
  return {.tops = {Spliced(in, first, last, dims)}};
}

class Reshape final : public Layer {
 public:
  explicit Reshape(const LayerSetup& setup) : in_(setup.bottoms[0]), out_(setup.tops[0]) {}

  void Forward(const Pass& pass) override { Move(in_, pass.bottoms[0], out_, {pass.tops[0]}); }
  void Backward(const Pass& pass) override {
    Move(out_, pass.top_gradients[0], in_, pass.bottom_gradients[0]);
  }

 private:
  static void Move(const Layout& from, const float* in, const Layout& to, Gradient out) {
    if (from.SameOrderAs(to)) return Copy(in, out, to.count());
    if (to.is_caffe_order()) return ToCaffeOrder(from, in, out);
    if (from.is_caffe_order()) return FromCaffeOrder(to, in, out);
    Map(out, to.count(), [&](int64_t i) { return in[from.Offset(to.Index(i))]; });
  }

  Layout in_, out_;
};

}  // namespace

const LayerType kFlattenLayer{"Flatten", {1, 1}, {1, 1}, InferFlatten, MakeLayer<Reshape>};
const LayerType kReshapeLayer{"Reshape", {1, 1}, {1, 1}, InferReshape, MakeLayer<Reshape>};

}  // namespace numagrad
