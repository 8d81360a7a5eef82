#pragma once

#include "solver/rules/step_context.h"

namespace numagrad {

// AdaDelta (Zeiler), as in Caffe and PyTorch. Epsilon joins under the root, and the rate scales the step only
// after its square has been averaged.
struct AdaDeltaStep {
  static constexpr int kSlots = 2;
  float keep, gain, rate, epsilon;

  static AdaDeltaStep For(const StepContext& step) {
    const double rho = step.scheduled.momentum;
    return {ToFloat(rho), ToFloat(1 - rho), ToFloat(step.rate()), EpsilonUnderRoot(step.hyper->delta)};
  }

  template <typename V>
  V Apply(V weight, V gradient, V* state) const {
    V& square = state[0];
    V& delta_square = state[1];
    square = keep * square + gain * gradient * gradient;
    const V delta = gradient * Sqrt((delta_square + epsilon) / (square + epsilon));
    delta_square = keep * delta_square + gain * delta * delta;
    return weight - rate * delta;
  }
};

}  // namespace numagrad
