#pragma once

#include "solver/rules/step_context.h"

namespace numagrad {

// Caffe's and GxM's momentum SGD. The history holds the rate, so a new rate takes effect gradually; momentum
// correction rescales the history to each new rate of the warmup.
struct SgdStep {
  static constexpr int kSlots = 1;
  float momentum, rate;

  static SgdStep For(const StepContext& step) {
    const double growth = step.hyper->momentum_correction ? step.scheduled.rate_growth : 1;
    return {ToFloat(step.scheduled.momentum * growth), ToFloat(step.rate())};
  }

  template <typename V>
  V Apply(V weight, V gradient, V* state) const {
    V& history = state[0];
    history = momentum * history + rate * gradient;
    return weight - history;
  }
};

}  // namespace numagrad
