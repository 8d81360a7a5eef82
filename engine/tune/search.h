#pragma once

#include <string>
#include <vector>

#include "engine/tune/tuning.h"
#include "engine/tune/variations.h"

namespace numagrad {

// What the search needs of the world, so that tests can give it a machine whose truth they know.
class TrialRunner {
 public:
  virtual ~TrialRunner() = default;

  virtual double Now() = 0;  // Seconds.

  // Sets up a run, trains for about `seconds` and returns the seconds that one step takes. Throws Error if
  // the settings cannot run.
  virtual double TimeStep(const MachineSettings& settings, double seconds) = 0;
};

struct Standing {
  std::string label;
  MachineSettings settings;
  int trials = 0;           // 0 if the budget ran out first, or it failed.
  double step_seconds = 0;  // The median.
  double speedup = 0;       // Over the default's trials just before and after.
  bool clear_gain = false;  // At least 2%, with 99.75% confidence.
  std::string failure;
};

struct SearchResult {
  std::vector<Standing> ranking;  // Fastest first.
  size_t chosen = 0;              // The fastest clear gain, or else the default.
  bool conclusive = true;         // False if some candidate was left with too few trials to prove a gain.
};

// Times `base` and its variations in alternation, drops those that lose, and adds the combination of those
// that win. Starts no trial that it expects to pass the budget, but for the first.
SearchResult SearchSettings(const MachineSettings& base, const std::vector<Variation>& variations,
                            double budget_seconds, TrialRunner& runner);

}  // namespace numagrad
