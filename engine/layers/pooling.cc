#include <fmt/format.h>

#include <cfloat>
#include <cstring>

#include "engine/kernels/parallel.h"
#include "engine/layers/layout.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

// The windows along one axis.
struct Windows {
  Windows(const PoolingOptions& options, const Shape& bottom, int axis)
      : in(bottom[2 + axis]),
        kernel(options.global ? in : options.kernel[axis]),
        stride(options.stride[axis]),
        pad(options.pad[axis]) {}

  // The input positions under window `i`. May be empty, where rounding up added a window.
  Range Covered(int64_t i) const {
    return {std::max<int64_t>(i * stride - pad, 0), std::min(i * stride - pad + kernel, in)};
  }

  // What an average divides by: declared padding counts, and the overhang from rounding up does not.
  int64_t Area(int64_t i) const { return std::max<int64_t>(1, std::min(kernel, in + 2 * pad - i * stride)); }

  // The windows over input position `i`, of `count`.
  Range Covering(int64_t i, int64_t count) const {
    return {i + pad < kernel ? 0 : (i + pad - kernel) / stride + 1, std::min((i + pad) / stride + 1, count)};
  }

  int64_t in, kernel, stride, pad;
};

int64_t WindowCount(const Windows& axis, const PoolingOptions& options) {
  using Rounding = PoolingOptions::Rounding;
  if (options.rounding == Rounding::kWholeStrides) return axis.in / axis.stride;
  const int64_t room = axis.in + 2 * axis.pad - axis.kernel;
  if (options.rounding != Rounding::kUp) return room < 0 ? 0 : room / axis.stride + 1;
  const int64_t count = CeilDiv(room + axis.stride, axis.stride);
  // Caffe drops a last window that starts in the padding, on both axes if either is padded.
  const bool padded = options.pad[0] > 0 || options.pad[1] > 0;
  return padded && (count - 1) * axis.stride >= axis.in + axis.pad ? count - 1 : count;
}

Signature InferPooling(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const auto& options = std::get<PoolingOptions>(spec.options);
  const Shape& in = bottoms[0];
  if (in.size() != 4) throw InputError(fmt::format("needs a bottom with 4 axes, but it is {}", ToString(in)));
  Shape out = {in[0], in[1]};
  for (int axis = 0; axis < 2; ++axis) {
    const Windows windows(options, in, axis);
    out.push_back(WindowCount(windows, options));
    if (out.back() < 1) {
      throw EmptyOutput(fmt::format("its window of {} at stride {} does not fit its bottom, {}",
                                    windows.kernel, windows.stride, ToString(in)));
    }
  }
  return {.tops = {out}};
}

struct Window {
  Range rows, columns;
  int64_t image_width;

  template <typename Body>
  void ForEachPixel(const Body& body) const {
    for (int64_t h = rows.begin; h < rows.end; ++h) {
      for (int64_t w = columns.begin; w < columns.end; ++w) body(h * image_width + w);
    }
  }
};

// For one channel or a vector of them. The first of equal values wins.
template <typename Floats, typename Ints>
void MaxOfLanes(const Window& window, const float* image, int64_t channels, float* y, int32_t* winner) {
  Floats best = Floats{} - FLT_MAX;
  Ints holder = Ints{} - 1;
  window.ForEachPixel([&](int64_t pixel) {
    Floats value;
    std::memcpy(&value, image + pixel * channels, sizeof value);
    holder = value > best ? Ints{} + static_cast<int32_t>(pixel) : holder;
    best = value > best ? value : best;
  });
  std::memcpy(y, &best, sizeof best);
  std::memcpy(winner, &holder, sizeof holder);
}

class Pooling final : public Layer {
 public:
  explicit Pooling(const LayerSetup& setup)
      : rows_(setup.options<PoolingOptions>(), setup.bottoms[0], 0),
        columns_(setup.options<PoolingOptions>(), setup.bottoms[0], 1),
        out_(setup.tops[0]),
        channels_(out_[1]),
        is_max_(setup.options<PoolingOptions>().method == PoolingOptions::Method::kMax) {}

  // Which pixel won, for each output.
  Workspace workspace() const override { return {.saved = is_max_ ? FloatBytes(Count(out_)) : 0}; }

  void Forward(const Pass& pass) override {
    const int64_t work = out_[3] * channels_ * rows_.kernel * columns_.kernel;
    ParallelFor(out_[0] * out_[2], work, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const float* image = pass.bottoms[0] + line / out_[2] * rows_.in * columns_.in * channels_;
        const int64_t row = line % out_[2];
        for (int64_t column = 0; column < out_[3]; ++column) {
          const int64_t at = (line * out_[3] + column) * channels_;
          if (is_max_) {
            Max(image, row, column, pass.tops[0] + at, reinterpret_cast<int32_t*>(pass.saved) + at);
          } else {
            Average(image, row, column, pass.tops[0] + at);
          }
        }
      }
    });
  }

  // By input rows, so that overlapping windows never make two threads write one place.
  void Backward(const Pass& pass) override {
    const Gradient dx = pass.bottom_gradients[0];
    const int64_t line_size = columns_.in * channels_;
    ParallelFor(out_[0] * rows_.in, line_size, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        if (!dx.accumulate) std::fill_n(dx.data + line * line_size, line_size, 0.0f);
        const int64_t in_row = line % rows_.in;
        const Range rows = rows_.Covering(in_row, out_[2]);
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          const int64_t at = (line / rows_.in * out_[2] + row) * out_[3] * channels_;
          Spread(pass, at, row, in_row, dx.data + line * line_size);
        }
      }
    });
  }

 private:
  Window WindowAt(int64_t row, int64_t column) const {
    return {rows_.Covered(row), columns_.Covered(column), columns_.in};
  }

  float AverageFactor(int64_t row, int64_t column) const {
    return 1 / static_cast<float>(rows_.Area(row) * columns_.Area(column));
  }

  // The last vector of channels overlaps the one before it, and finds the same again.
  void Max(const float* image, int64_t row, int64_t column, float* y, int32_t* winner) const {
    using Floats = float __attribute__((vector_size(16)));  // What every x86-64 can compare and blend.
    using Ints = int32_t __attribute__((vector_size(16)));
    constexpr int64_t kWidth = sizeof(Floats) / sizeof(float);
    const Window window = WindowAt(row, column);
    const int64_t channels = channels_;
    if (channels < kWidth) {
      for (int64_t c = 0; c < channels; ++c)
        MaxOfLanes<float, int32_t>(window, image + c, channels, y + c, winner + c);
      return;
    }
    for (int64_t next = 0; next < channels; next += kWidth) {
      const int64_t c = std::min(next, channels - kWidth);
      MaxOfLanes<Floats, Ints>(window, image + c, channels, y + c, winner + c);
    }
  }

  void Average(const float* image, int64_t row, int64_t column, float* y) const {
    const float factor = AverageFactor(row, column);
    std::fill_n(y, channels_, 0.0f);
    WindowAt(row, column).ForEachPixel([&](int64_t pixel) {
      Gradient{y, true}.Write(0, channels_,
                              [=, x = image + pixel * channels_](int64_t c) { return x[c] * factor; });
    });
  }

  // Adds what the output row at `at` owes to one input row.
  void Spread(const Pass& pass, int64_t at, int64_t row, int64_t in_row, float* dx) const {
    for (int64_t column = 0; column < out_[3]; ++column, at += channels_) {
      const float* dy = pass.top_gradients[0] + at;
      const Range columns = columns_.Covered(column);
      for (int64_t w = columns.begin; w < columns.end; ++w) {
        const Gradient out{dx + w * channels_, true};
        if (is_max_) {
          const int32_t* winner = reinterpret_cast<const int32_t*>(pass.saved) + at;
          out.Write(0, channels_, [=, pixel = static_cast<int32_t>(in_row * columns_.in + w)](int64_t c) {
            const float gradient = dy[c];
            return winner[c] == pixel ? gradient : 0;
          });
        } else {
          out.Write(0, channels_,
                    [=, factor = AverageFactor(row, column)](int64_t c) { return dy[c] * factor; });
        }
      }
    }
  }

  Windows rows_, columns_;
  Shape out_;
  int64_t channels_;
  bool is_max_;
};

}  // namespace

const LayerType kPoolingLayer{"Pooling", {1, 1}, {1, 1}, InferPooling, MakeLayer<Pooling>};

}  // namespace numagrad
