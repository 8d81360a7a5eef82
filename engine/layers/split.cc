// Split gives its bottom more names, and Silence reads bottoms so that they are no outputs.
#include "engine/layers/elementwise.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferSplit(const LayerSpec& spec, std::span<const Shape> bottoms) {
  return {.tops = std::vector<Shape>(spec.tops.size(), bottoms[0])};
}

class Split final : public Layer {
 public:
  explicit Split(const LayerSetup& setup) : count_(Count(setup.bottoms[0])) {}

  void Forward(const Pass& pass) override {
    for (float* top : pass.tops) Copy(pass.bottoms[0], {top}, count_);
  }

  void Backward(const Pass& pass) override {
    Gradient dx = pass.bottom_gradients[0];
    for (const float* dy : pass.top_gradients) {
      Copy(dy, dx, count_);
      dx.accumulate = true;
    }
  }

 private:
  int64_t count_;
};

}  // namespace

const LayerType kSplitLayer{"Split", {1, 1}, {1, LayerType::kAny}, InferSplit, MakeLayer<Split>};
const LayerType kSilenceLayer{"Silence", {1, LayerType::kAny}, {0, 0}, InferSplit, nullptr};

}  // namespace numagrad
