#pragma once

#include "solver/rules/step_context.h"

namespace numagrad {

// PopART's SGD0, in its two compound scalars. It has no state, so it also serves every momentum rule whose
// momentum is a constant zero.
struct Sgd0Step {
  static constexpr int kSlots = 0;
  float keep;  // wdsf0
  float rate;  // slr0, without the loss scale, which the driver has taken out of the gradient.

  // Dampening applies from the first step.
  static Sgd0Step For(const StepContext& step) {
    const double damped_rate = step.rate() * (1 - step.hyper->dampening);
    return {ToFloat(1 - damped_rate * step.decay()), ToFloat(damped_rate)};
  }

  static Sgd0Step Plain(const StepContext& step) { return {1, ToFloat(step.rate())}; }

  template <typename V>
  V Apply(V weight, V gradient, V* /*state*/) const {
    return keep * weight - rate * gradient;
  }
};

}  // namespace numagrad
