#pragma once

#include <algorithm>

#include "solver/rules/adam.h"
#include "solver/rules/step_context.h"

namespace numagrad {

// PopART's LAMB (You and others): AdamW, with each tensor's rate scaled by this ratio.
inline double TrustRatio(double weight_norm, double direction_norm, double max_weight_norm) {
  if (weight_norm == 0 || direction_norm == 0 || max_weight_norm == 0) return 1;
  return std::min(weight_norm, max_weight_norm) / direction_norm;
}

inline StepContext WithTrustRatio(StepContext step) {
  step.lr_mult *= TrustRatio(step.weight_norm, step.direction_norm, step.hyper->max_weight_norm);
  return step;
}

// The step whose result is LAMB's direction, decay included. The driver takes its norm and stores nothing, so
// the direction needs no buffer, and a step can still be skipped afterwards.
template <bool kAmsGrad>
AdamStep<kAmsGrad> LambDirection(const StepContext& step) {
  return AdamStep<kAmsGrad>::Scaled(step, step.hyper->decoupled_weight_decay ? step.decay() : 0, -1);
}

}  // namespace numagrad
