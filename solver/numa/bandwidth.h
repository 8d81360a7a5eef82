#pragma once

#include <vector>

#include "solver/numa/teams.h"

namespace numagrad {

struct Bandwidth {
  int domain;
  int node;
  double bytes_per_second;
};

// How fast each domain, alone, reads from each usable node. Throws Error where memory cannot be put on a
// node.
std::vector<Bandwidth> MeasureBandwidth(Teams& teams);

}  // namespace numagrad
