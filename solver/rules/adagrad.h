#pragma once

#include "solver/rules/step_context.h"

namespace numagrad {

// AdaGrad (Duchi, Hazan and Singer), as in Caffe, ONNX and PyTorch. Epsilon joins after the root.
struct AdaGradStep {
  static constexpr int kSlots = 1;
  float rate, epsilon;

  static AdaGradStep For(const StepContext& step) {
    const double slowdown = 1 + static_cast<double>(step.updates_done) * step.hyper->lr_decay;
    return {ToFloat(step.rate() / slowdown), EpsilonAfterRoot(step.hyper->delta)};
  }

  template <typename V>
  V Apply(V weight, V gradient, V* state) const {
    V& sum = state[0];
    sum = sum + gradient * gradient;
    return weight - rate * (gradient / (Sqrt(sum) + epsilon));
  }
};

}  // namespace numagrad
