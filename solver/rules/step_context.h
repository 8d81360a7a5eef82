#pragma once

#include <cstdint>

#include "solver/schedule/schedule.h"
#include "solver/solver_config.h"

// A rule is a struct of one step's constants, derived in double by `For`, and an `Apply` that maps a weight,
// its gradient and its kSlots state values to the new weight. V is a vector of floats. The gradient
// arrives summed, scaled, clipped and, unless the rule decays the weight itself, decayed.

namespace numagrad {

// What one tensor's step depends on.
struct StepContext {
  const Hyperparameters* hyper = nullptr;
  Scheduled scheduled;
  double lr_mult = 1;
  double decay_mult = 1;
  int64_t updates_done = 0;

  // Whole-tensor norms, for the rules that ask for them.
  double weight_norm = 0;
  double gradient_norm = 0;
  double direction_norm = 0;

  double rate() const { return scheduled.rate * lr_mult; }
  double decay() const { return scheduled.weight_decay * decay_mult; }
};

constexpr float ToFloat(double constant) { return static_cast<float>(constant); }

// For an epsilon that joins after a root. A step takes denormal squares as zero, so one that is not zero must
// stand in for the roots of those.
constexpr float EpsilonAfterRoot(double epsilon) {
  constexpr double kRootOfLeastFloat = 0x1p-63;
  return ToFloat(epsilon > 0 && epsilon < kRootOfLeastFloat ? kRootOfLeastFloat : epsilon);
}

}  // namespace numagrad
