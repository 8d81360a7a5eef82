#include "engine/layers/softmax.h"

#include <cmath>

#include "engine/kernels/parallel.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

// Calls body(first, last) with the bounds of each run along the axis, whose elements are `inner` apart.
template <typename Body>
void ForEachRun(const AxisView& view, const Body& body) {
  constexpr int64_t kCostOfExp = 8;
  ParallelFor(view.outer * view.inner, view.size * kCostOfExp, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) {
      const int64_t first = run / view.inner * view.size * view.inner + run % view.inner;
      body(first, first + view.size * view.inner);
    }
  });
}

Signature InferSoftmax(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const int axis = CanonicalAxis(std::get<AxisOptions>(spec.options).axis, bottoms[0]);
  return {.tops = {bottoms[0]}, .backward_reads_tops = true, .mixes_samples = axis == 0};
}

class SoftmaxLayer final : public Layer {
 public:
  explicit SoftmaxLayer(const LayerSetup& setup)
      : view_(setup.tops[0], CanonicalAxis(setup.options<AxisOptions>().axis, setup.tops[0])) {}

  void Forward(const Pass& pass) override { Softmax(view_, pass.bottoms[0], pass.tops[0]); }

  void Backward(const Pass& pass) override {
    const float* y = pass.tops[0];
    const float* dy = pass.top_gradients[0];
    const Gradient dx = pass.bottom_gradients[0];
    ForEachRun(view_, [&](int64_t first, int64_t last) {
      float dot = 0;
      for (int64_t i = first; i < last; i += view_.inner) dot += dy[i] * y[i];
      for (int64_t i = first; i < last; i += view_.inner) dx.Write(i, y[i] * (dy[i] - dot));
    });
  }

 private:
  AxisView view_;
};

}  // namespace

void Softmax(const AxisView& view, const float* x, float* y) {
  ForEachRun(view, [&](int64_t first, int64_t last) {
    float max = x[first];
    for (int64_t i = first; i < last; i += view.inner) max = std::max(max, x[i]);
    float sum = 0;
    for (int64_t i = first; i < last; i += view.inner) sum += y[i] = std::exp(x[i] - max);
    for (int64_t i = first; i < last; i += view.inner) y[i] /= sum;
  });
}

const LayerType kSoftmaxLayer{"Softmax", {1, 1}, {1, 1}, InferSoftmax, MakeLayer<SoftmaxLayer>};

}  // namespace numagrad
