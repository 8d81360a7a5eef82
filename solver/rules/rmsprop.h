#pragma once

#include "solver/rules/step_context.h"

namespace numagrad {

// Caffe's RMSProp and Paddle's DecayedAdagrad, with PyTorch's momentum and centering. Epsilon joins after the
// root, and the momentum buffer does not hold the rate.
template <bool kMomentum, bool kCentered>
struct RmsPropStep {
  static constexpr int kSlots = 1 + int{kMomentum} + int{kCentered};
  float keep, gain, momentum, rate, epsilon;

  static RmsPropStep For(const StepContext& step) {
    const Hyperparameters& hyper = *step.hyper;
    return {ToFloat(hyper.rms_decay), ToFloat(1 - hyper.rms_decay), ToFloat(step.scheduled.momentum),
            ToFloat(step.rate()), EpsilonAfterRoot(hyper.delta)};
  }

  template <typename V>
  V Apply(V weight, V gradient, V* state) const {
    V& square = state[0];
    square = keep * square + gain * gradient * gradient;
    V spread = square;
    if constexpr (kCentered) {
      V& mean = state[kSlots - 1];
      mean = keep * mean + gain * gradient;
      spread = Max(V{}, square - mean * mean);  // Rounding can take a small variance below zero.
    }
    V direction = gradient / (Sqrt(spread) + epsilon);
    if constexpr (kMomentum) direction = state[1] = momentum * state[1] + direction;
    return weight - rate * direction;
  }
};

}  // namespace numagrad
