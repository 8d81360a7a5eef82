#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/comm/communicator.h"
#include "solver/notices.h"
#include "solver/numa/placement.h"

namespace numagrad {

// Where the launcher put a rank.
struct Seat {
  std::string host;
  std::vector<int> cpus;  // Its affinity mask, ascending.
  int cores = 0;          // In that mask.
};

Seat OwnSeat(const Topology& topology);

// Every rank's, on every rank.
std::vector<Seat> CollectSeats(const Seat& own, Communicator& ranks);

// Narrows `topology` and `placement` so that the plans of a host's ranks are disjoint, as far as their masks
// allow. Says if the masks leave half of the host or more idle, and that `unbinding_flag` would end that.
void ShareHost(std::span<const Seat> seats, int rank, std::string_view unbinding_flag, Topology& topology,
               PlacementOptions& placement, Notices& notices);

}  // namespace numagrad
