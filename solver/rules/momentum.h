#pragma once

#include "solver/rules/step_context.h"

namespace numagrad {

// ONNX's Momentum and PyTorch's SGD. The buffer holds gradients, not steps, so a new rate takes effect at
// once.
template <bool kNesterov>
struct MomentumStep {
  static constexpr int kSlots = 1;
  float momentum, gain, rate;

  // The first gradient is not damped.
  static MomentumStep For(const StepContext& step) {
    const double damped = step.updates_done > 0 ? 1 - step.hyper->dampening : 1;
    return {ToFloat(step.scheduled.momentum), ToFloat(damped), ToFloat(step.rate())};
  }

  template <typename V>
  V Apply(V weight, V gradient, V* state) const {
    V& buffer = state[0];
    buffer = momentum * buffer + gain * gradient;
    if constexpr (kNesterov) return weight - rate * (gradient + momentum * buffer);
    return weight - rate * buffer;
  }
};

}  // namespace numagrad
