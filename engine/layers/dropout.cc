#include "engine/layers/elementwise.h"
#include "engine/layers/layout.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferDropout(const LayerSpec& /*spec*/, std::span<const Shape> bottoms) {
  return {.tops = {bottoms[0]}};
}

// The mask is a function of the element's place in the run, so the backward pass draws it again.
class Dropout final : public Layer {
 public:
  explicit Dropout(const LayerSetup& setup)
      : layout_(setup.tops[0]),
        ratio_(setup.phase == Phase::kTrain ? setup.options<DropoutOptions>().ratio : 0),
        key_(setup.key),
        first_sample_(setup.first_sample) {}

  void Forward(const Pass& pass) override { Mask(pass.position, pass.bottoms[0], {pass.tops[0]}); }
  void Backward(const Pass& pass) override {
    Mask(pass.position, pass.top_gradients[0], pass.bottom_gradients[0]);
  }

 private:
  void Mask(int64_t position, const float* in, Gradient out) const {
    if (ratio_ == 0) return Copy(in, out, layout_.count());
    const int64_t first = (position + first_sample_) * layout_.channels * layout_.pixels;
    const auto threshold = static_cast<uint64_t>(static_cast<double>(ratio_) * 0x1p32);
    Map(out, layout_.count(), [=, key = key_, scale = 1 / (1 - ratio_)](int64_t i) {
      return in[i] * scale * static_cast<float>((key.Bits(first + i) >> 32) >= threshold);
    });
  }

  Layout layout_;
  float ratio_;
  RandomKey key_;
  int64_t first_sample_;
};

}  // namespace

const LayerType kDropoutLayer{"Dropout", {1, 1}, {1, 1}, InferDropout, MakeLayer<Dropout>};

}  // namespace numagrad
