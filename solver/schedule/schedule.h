#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "solver/solver_config.h"

namespace numagrad {

// All that a schedule remembers. Only `plateau` changes it.
struct ScheduleState {
  int64_t drops = 0;
  int64_t last_event = 0;  // The iteration of the last new minimum or drop.
  double minimum_loss = std::numeric_limits<double>::infinity();
  std::vector<double> recent_losses;  // At most average_loss of them, oldest first.

  bool operator==(const ScheduleState&) const = default;
};

// One iteration's hyperparameters.
struct Scheduled {
  double rate = 0;
  double momentum = 0;
  double weight_decay = 0;
  // In warmup, this rate over the last, and the same one iteration earlier. Otherwise 1.
  double rate_growth = 1;
  double previous_rate_growth = 1;
};

// `iteration` counts the updates already done. The config must be valid.
Scheduled ScheduleAt(const ScheduleConfig& config, const Hyperparameters& hyper, int64_t iteration,
                     const ScheduleState& state = {});

// Shows `plateau` an iteration's loss, before ScheduleAt is asked about that iteration.
void ObserveLoss(const ScheduleConfig& config, int64_t iteration, double loss, ScheduleState& state);

}  // namespace numagrad
