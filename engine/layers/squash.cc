// Sigmoid and TanH, whose slopes both follow from their outputs.
#include "engine/kernels/squash.h"

#include "engine/layers/elementwise.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferSquash(const LayerSpec& /*spec*/, std::span<const Shape> bottoms) {
  return {.tops = {bottoms[0]}, .backward_reads_tops = true};
}

template <Squash Kind>
class SquashLayer final : public Layer {
 public:
  explicit SquashLayer(const LayerSetup& setup)
      : count_(Count(setup.tops[0])), forward_(MakeSquashKernel(Kind, count_)) {}

  void Forward(const Pass& pass) override { forward_(pass.bottoms[0], pass.tops[0]); }

  void Backward(const Pass& pass) override {
    Map(pass.bottom_gradients[0], count_, [y = pass.tops[0], dy = pass.top_gradients[0]](int64_t i) {
      return dy[i] * (Kind == Squash::kSigmoid ? y[i] * (1 - y[i]) : 1 - y[i] * y[i]);
    });
  }

 private:
  int64_t count_;
  std::function<void(const float*, float*)> forward_;
};

}  // namespace

const LayerType kSigmoidLayer{
    "Sigmoid", {1, 1}, {1, 1}, InferSquash, MakeLayer<SquashLayer<Squash::kSigmoid>>};
const LayerType kTanHLayer{"TanH", {1, 1}, {1, 1}, InferSquash, MakeLayer<SquashLayer<Squash::kTanH>>};

}  // namespace numagrad
