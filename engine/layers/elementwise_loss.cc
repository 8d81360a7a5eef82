// EuclideanLoss and SigmoidCrossEntropyLoss, which compare two bottoms element by element.
#include <fmt/format.h>

#include <cmath>

#include "engine/layers/elementwise.h"
#include "engine/layers/labels.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

template <size_t DifferentiableBottoms>
Signature InferElementwiseLoss(const LayerSpec& spec, std::span<const Shape> bottoms) {
  if (Count(bottoms[0]) != Count(bottoms[1]) || Count(bottoms[0], 0, 1) != Count(bottoms[1], 0, 1)) {
    throw InputError(
        fmt::format(R"(its bottoms must match in samples and size, but "{}" is {} and "{}" is {})",
                    spec.bottoms[0], ToString(bottoms[0]), spec.bottoms[1], ToString(bottoms[1])));
  }
  return {.tops = {Shape{}},
          .backward_reads_bottoms = true,
          .differentiable_bottoms = DifferentiableBottoms,
          .reduces_batch = true,
          .meets_peers = true};
}

class ElementwiseLoss : public Layer {
 public:
  explicit ElementwiseLoss(const LayerSetup& setup)
      : layouts_{Layout(setup.bottoms[0]), Layout(setup.bottoms[1])},
        batch_(static_cast<double>(setup.batch)) {}

  Workspace workspace() const override { return {.forward_scratch = SumScratchBytes()}; }

 protected:
  int64_t count() const { return layouts_[0].count(); }
  double batch() const { return batch_; }
  double whole_count() const {
    return batch_ * static_cast<double>(layouts_[0].channels * layouts_[0].pixels);
  }

  // What the other bottom, whose shape may differ, holds for element i of this one.
  float Partner(const Pass& pass, size_t bottom, int64_t i) const {
    const Layout& own = layouts_[bottom];
    const Layout& other = layouts_[1 - bottom];
    return pass.bottoms[1 - bottom][own.SameOrderAs(other) ? i : other.Offset(own.Index(i))];
  }

 private:
  std::array<Layout, 2> layouts_;
  double batch_;
};

class EuclideanLoss final : public ElementwiseLoss {
 public:
  using ElementwiseLoss::ElementwiseLoss;

  void Forward(const Pass& pass) override {
    const double sum = Sum(count(), pass.scratch, [&](int64_t i) {
      const double error = pass.bottoms[0][i] - Partner(pass, 0, i);
      return error * error;
    });
    *pass.tops[0] = static_cast<float>(sum / (2 * batch()));
  }

  void Backward(const Pass& pass) override {
    const auto weight = static_cast<float>(*pass.top_gradients[0] / batch());
    for (size_t bottom = 0; bottom < 2; ++bottom) {
      Map(pass.bottom_gradients[bottom], count(),
          [&](int64_t i) { return weight * (pass.bottoms[bottom][i] - Partner(pass, bottom, i)); });
    }
  }
};

class SigmoidLoss final : public ElementwiseLoss {
 public:
  explicit SigmoidLoss(const LayerSetup& setup)
      : ElementwiseLoss(setup), options_(setup.options<LossOptions>()), peers_(setup.peers) {}

  void Forward(const Pass& pass) override {
    double valid = whole_count();
    if (options_.ignore_label) {
      valid = Sum(count(), pass.scratch, [&](int64_t i) { return Counts(pass.bottoms[1][i]); });
      peers_.SumCounts({&valid, 1});
    }
    divisor_ = LossDivisor(options_.normalization, whole_count(), valid, batch());
    const double sum = Sum(count(), pass.scratch, [&](int64_t i) {
      const float x = pass.bottoms[0][i];
      const float target = Partner(pass, 0, i);
      // In this form no exponential overflows.
      return Counts(target) ? std::max(x, 0.0f) - x * target + std::log1p(std::exp(-std::abs(x))) : 0;
    });
    *pass.tops[0] = static_cast<float>(sum / divisor_);
  }

  void Backward(const Pass& pass) override {
    const auto weight = static_cast<float>(*pass.top_gradients[0] / divisor_);
    Map(pass.bottom_gradients[0], count(), [&](int64_t i) {
      const float target = Partner(pass, 0, i);
      return Counts(target) ? weight * (1 / (1 + std::exp(-pass.bottoms[0][i])) - target) : 0;
    });
  }

 private:
  bool Counts(float target) const {
    return !options_.ignore_label || std::trunc(target) != static_cast<float>(*options_.ignore_label);
  }

  LossOptions options_;
  Peers& peers_;
  double divisor_ = 1;
};

}  // namespace

const LayerType kEuclideanLossLayer{
    "EuclideanLoss", {2, 2}, {1, 1}, InferElementwiseLoss<2>, MakeLayer<EuclideanLoss>};
const LayerType kSigmoidLossLayer{
    "SigmoidCrossEntropyLoss", {2, 2}, {1, 1}, InferElementwiseLoss<1>, MakeLayer<SigmoidLoss>};

}  // namespace numagrad
