#include <cfloat>
#include <cmath>

#include "engine/layers/elementwise.h"
#include "engine/layers/labels.h"
#include "engine/layers/registry.h"
#include "engine/layers/softmax.h"

namespace numagrad {
namespace {

// A second top holds the probabilities. As in Caffe, no gradient flows through it.
Signature InferSoftmaxLoss(const LayerSpec& spec, std::span<const Shape> bottoms) {
  Signature signature = Labels::Infer(bottoms, std::get<LossOptions>(spec.options).axis);
  if (spec.tops.size() > 1) {
    signature.tops.push_back(bottoms[0]);
    signature.mixes_samples = true;
  }
  return signature;
}

class SoftmaxLoss final : public Layer {
 public:
  explicit SoftmaxLoss(const LayerSetup& setup)
      : options_(setup.options<LossOptions>()),
        labels_(setup, options_.axis, options_.ignore_label),
        count_(Count(setup.bottoms[0])) {}

  Workspace workspace() const override {
    return {.saved = FloatBytes(count_), .forward_scratch = SumScratchBytes()};
  }

  void Forward(const Pass& pass) override {
    divisor_ = LossDivisor(options_.normalization, labels_.whole_count(), labels_.Check(pass),
                           labels_.whole_outer());
    auto* probability = reinterpret_cast<float*>(pass.saved);
    Softmax(labels_.scores(), pass.bottoms[0], probability);
    const double loss = Sum(labels_.count(), pass.scratch, [&](int64_t i) {
      const int64_t label = labels_.Class(pass, i);
      if (label == Labels::kIgnored) return 0.0f;
      // The floor is second, so that a NaN stays one.
      return -std::log(
          std::max(probability[labels_.FirstScore(i) + label * labels_.scores().inner], FLT_MIN));
    });
    *pass.tops[0] = static_cast<float>(loss / divisor_);
    if (pass.tops.size() > 1) Copy(probability, {pass.tops[1]}, count_);
  }

  void Backward(const Pass& pass) override {
    const auto* probability = reinterpret_cast<const float*>(pass.saved);
    const auto weight = static_cast<float>(*pass.top_gradients[0] / divisor_);
    const AxisView scores = labels_.scores();
    ParallelFor(labels_.count(), scores.size, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t label = labels_.Class(pass, i);
        for (int64_t k = 0, at = labels_.FirstScore(i); k < scores.size; ++k, at += scores.inner) {
          const float error = probability[at] - static_cast<float>(k == label);
          pass.bottom_gradients[0].Write(at, label == Labels::kIgnored ? 0 : weight * error);
        }
      }
    });
  }

 private:
  LossOptions options_;
  Labels labels_;
  int64_t count_;
  double divisor_ = 1;
};

}  // namespace

const LayerType kSoftmaxLossLayer{
    "SoftmaxWithLoss", {2, 2}, {1, 2}, InferSoftmaxLoss, MakeLayer<SoftmaxLoss>};

}  // namespace numagrad
