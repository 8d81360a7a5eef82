#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/tune/tuning.h"
#include "solver/numa/topology.h"

namespace numagrad {

// One change to the settings. Variations of different factors can be combined.
struct Variation {
  std::string factor;
  std::string label;
  std::function<void(MachineSettings&)> apply;
};

// What is worth trying on this machine, likeliest gains first. Leaves out what would give the same plan as
// `base` or an earlier variation, or would oversubscribe, and leaves alone the counts that `base` fixes.
std::vector<Variation> ListVariations(const Topology& topology, const MachineSettings& base);

}  // namespace numagrad
