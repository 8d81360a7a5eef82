#pragma once

#include <functional>
#include <vector>

namespace numagrad {

// Each job's median time for one call. The jobs take turns, so that a busy machine slows them alike, and a
// short job is called many times a turn.
std::vector<double> MedianMilliseconds(const std::vector<std::function<void()>>& jobs, int rounds);

}  // namespace numagrad
