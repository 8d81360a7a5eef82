// Scale and Bias: y = x * factor + term, each broadcast over the axes that it lacks.
#include <fmt/format.h>

#include <optional>

#include "engine/layers/broadcast.h"
#include "engine/layers/elementwise.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

int FirstAxis(const ScaleOptions& options, std::span<const Shape> bottoms) {
  const bool scalar = bottoms.size() > 1 ? bottoms[1].empty() : options.num_axes == 0;
  return scalar ? 0 : CanonicalAxis(options.axis, bottoms[0]);
}

template <bool Scales>
Signature InferAffine(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const auto& options = std::get<ScaleOptions>(spec.options);
  const Shape& in = bottoms[0];
  const size_t axis = FirstAxis(options, bottoms);
  const bool from_bottom = bottoms.size() > 1;
  const size_t declared = options.num_axes < 0 ? in.size() - axis : options.num_axes;
  const size_t axes = from_bottom ? bottoms[1].size() : declared;
  if (axis + axes > in.size()) {
    throw InputError(
        fmt::format("spans {} axes from axis {}, but its bottom is {}", axes, axis, ToString(in)));
  }
  const auto spanned = std::span(in).subspan(axis, axes);
  const Shape operand(spanned.begin(), spanned.end());
  if (from_bottom && bottoms[1] != operand) {
    throw InputError(fmt::format("its second bottom is {}, but must match {} from axis {}",
                                 ToString(bottoms[1]), ToString(in), axis));
  }

  Signature signature{.tops = {in}, .backward_reads_bottoms = Scales};
  if (!from_bottom) signature.params.push_back({operand, Scales ? options.filler : options.bias_filler});
  if (Scales && options.bias) signature.params.push_back({operand, options.bias_filler});
  const bool spans_batch = axis == 0 && axes > 0;
  signature.mixes_samples = (from_bottom && !spans_batch) || (spans_batch && !signature.params.empty());
  return signature;
}

template <bool Scales>
class Affine final : public Layer {
 public:
  explicit Affine(const LayerSetup& setup) : count_(Count(setup.tops[0])) {
    const int axis = FirstAxis(setup.options<ScaleOptions>(), setup.bottoms);
    for (size_t i = 1; i < setup.bottoms.size(); ++i) {
      operands_.emplace_back(setup.tops[0], axis, setup.bottoms[i], Broadcast::Order::kChannelsLast);
    }
    for (const Shape& param : setup.params) operands_.emplace_back(setup.tops[0], axis, param);
  }

  Workspace workspace() const override { return {.backward_scratch = operands_[0].reduce_scratch_bytes()}; }

  void Forward(const Pass& pass) override {
    const float* x = pass.bottoms[0];
    if (Scales) Multiply(pass, x, {pass.tops[0]});
    if (!has_term()) return;
    const size_t last = operands_.size() - 1;
    operands_[last].Map({pass.tops[0]}, [in = Scales ? pass.tops[0] : x, term = Operand(pass, last)](
                                            int64_t i, int64_t j) { return in[i] + term[j]; });
  }

  void Backward(const Pass& pass) override {
    const float* dy = pass.top_gradients[0];
    if (Scales) {
      Multiply(pass, dy, pass.bottom_gradients[0]);
      operands_[0].Reduce(OperandGradient(pass, 0), pass.scratch,
                          [dy, x = pass.bottoms[0]](int64_t i) { return dy[i] * x[i]; });
    } else {
      Copy(dy, pass.bottom_gradients[0], count_);
    }
    if (!has_term()) return;
    const size_t last = operands_.size() - 1;
    operands_[last].Reduce(OperandGradient(pass, last), pass.scratch, [dy](int64_t i) { return dy[i]; });
  }

 private:
  bool has_term() const { return !Scales || operands_.size() > 1; }

  // The operands are the second bottom, if any, and then the parameters.
  static const float* Operand(const Pass& pass, size_t i) {
    return i + 1 < pass.bottoms.size() ? pass.bottoms[i + 1] : pass.params[i + 1 - pass.bottoms.size()];
  }

  static Gradient OperandGradient(const Pass& pass, size_t i) {
    const size_t bottoms = pass.bottoms.size();
    return i + 1 < bottoms ? pass.bottom_gradients[i + 1] : pass.param_gradients[i + 1 - bottoms];
  }

  void Multiply(const Pass& pass, const float* in, Gradient out) const {
    operands_[0].Map(out,
                     [in, factor = Operand(pass, 0)](int64_t i, int64_t j) { return in[i] * factor[j]; });
  }

  int64_t count_;
  std::vector<Broadcast> operands_;
};

}  // namespace

const LayerType kScaleLayer{"Scale", {1, 2}, {1, 1}, InferAffine<true>, MakeLayer<Affine<true>>};
const LayerType kBiasLayer{"Bias", {1, 2}, {1, 1}, InferAffine<false>, MakeLayer<Affine<false>>};

}  // namespace numagrad
