#pragma once

#include "solver/rules/step_context.h"

namespace numagrad {

// Caffe's and GxM's Nesterov momentum: step back by the old history, then overshoot along the new one.
struct NesterovStep {
  static constexpr int kSlots = 1;
  float momentum, rate, overshoot, step_back;

  static NesterovStep For(const StepContext& step) {
    const Scheduled& now = step.scheduled;
    const bool corrected = step.hyper->momentum_correction;
    const double current = now.momentum * (corrected ? now.rate_growth : 1);
    const double previous = now.momentum * (corrected ? now.previous_rate_growth : 1);
    return {ToFloat(current), ToFloat(step.rate()), ToFloat(1 + current), ToFloat(previous)};
  }

  template <typename V>
  V Apply(V weight, V gradient, V* state) const {
    V& history = state[0];
    const V before = history;
    history = momentum * history + rate * gradient;
    return weight - (overshoot * history - step_back * before);
  }
};

}  // namespace numagrad
