#include <fmt/format.h>

#include "engine/layers/broadcast.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferPRelu(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const auto& options = std::get<PReluOptions>(spec.options);
  const Shape& in = bottoms[0];
  if (in.size() < 2)
    throw InputError(fmt::format("needs a bottom with channels, but it is {}", ToString(in)));
  return {.tops = {in},
          .params = {{options.channel_shared ? Shape{} : Shape{in[1]}, options.filler}},
          .backward_reads_bottoms = true};
}

class PRelu final : public Layer {
 public:
  explicit PRelu(const LayerSetup& setup) : slopes_(setup.bottoms[0], 1, setup.params[0]) {}

  Workspace workspace() const override { return {.backward_scratch = slopes_.reduce_scratch_bytes()}; }

  void Forward(const Pass& pass) override { Gate(pass, pass.bottoms[0], {pass.tops[0]}); }

  void Backward(const Pass& pass) override {
    const float* dy = pass.top_gradients[0];
    slopes_.Reduce(pass.param_gradients[0], pass.scratch,
                   [dy, x = pass.bottoms[0]](int64_t i) { return dy[i] * std::min(x[i], 0.0f); });
    Gate(pass, dy, pass.bottom_gradients[0]);
  }

 private:
  void Gate(const Pass& pass, const float* in, Gradient out) const {
    slopes_.Map(out, [in, x = pass.bottoms[0], slopes = pass.params[0]](int64_t i, int64_t channel) {
      const float slope = slopes[channel];
      return in[i] * (x[i] > 0 ? 1 : slope);
    });
  }

  Broadcast slopes_;
};

}  // namespace

const LayerType kPReluLayer{"PReLU", {1, 1}, {1, 1}, InferPRelu, MakeLayer<PRelu>};

}  // namespace numagrad
