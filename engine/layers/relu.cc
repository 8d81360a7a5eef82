#include "engine/layers/elementwise.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

// The top has the bottom's sign unless the slope is negative, and the next layer usually keeps it anyway.
Signature InferRelu(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const bool flips = std::get<ReluOptions>(spec.options).negative_slope < 0;
  return {.tops = {bottoms[0]}, .backward_reads_bottoms = flips, .backward_reads_tops = !flips};
}

class Relu final : public Layer {
 public:
  explicit Relu(const LayerSetup& setup)
      : count_(Count(setup.tops[0])), slope_(setup.options<ReluOptions>().negative_slope) {}

  void Forward(const Pass& pass) override {
    Map(pass.tops[0], count_,
        [x = pass.bottoms[0], slope = slope_](int64_t i) { return x[i] * (x[i] > 0 ? 1 : slope); });
  }

  void Backward(const Pass& pass) override {
    const float* sign = slope_ < 0 ? pass.bottoms[0] : pass.tops[0];
    Map(pass.bottom_gradients[0], count_, [sign, dy = pass.top_gradients[0], slope = slope_](int64_t i) {
      return dy[i] * (sign[i] > 0 ? 1 : slope);
    });
  }

 private:
  int64_t count_;
  float slope_;
};

}  // namespace

const LayerType kReluLayer{"ReLU", {1, 1}, {1, 1}, InferRelu, MakeLayer<Relu>};

}  // namespace numagrad
