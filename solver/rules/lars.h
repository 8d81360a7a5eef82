#pragma once

#include "solver/rules/step_context.h"

namespace numagrad {

// Intel Caffe's LARS (You, Gitman and Ginsburg): SGD in which a ratio of norms takes the place of lr_mult.
// The ratio ignores decay_mult, and a tensor with a zero norm moves at the full rate.
inline StepContext WithLarsRatio(StepContext step) {
  const double resistance = step.gradient_norm + step.scheduled.weight_decay * step.weight_norm;
  const bool degenerate = step.weight_norm == 0 || step.gradient_norm == 0;
  step.lr_mult = degenerate ? 1 : step.hyper->local_gw_ratio * step.weight_norm / resistance;
  return step;
}

}  // namespace numagrad
