#pragma once

#include <string>
#include <vector>

namespace numagrad {

// For the first line of a program's main, never for a library. The OpenMP runtime reads OMP_PROC_BIND,
// OMP_PLACES and the like before main, and then keeps moving our workers to other domains. If any is set,
// this restores the affinity mask that the process was started with and executes the program again without
// them. Returns what to tell the user.
std::vector<std::string> RepairOpenMpEnvironment(char** argv);

}  // namespace numagrad
