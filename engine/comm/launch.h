#pragma once

#include <optional>
#include <string_view>

namespace numagrad {

// What mpirun or srun has told this process, before MPI is started.
struct Launch {
  int rank = 0;
  int size = 1;
  std::string_view variable;        // The one that gave the size.
  std::string_view unbinding_flag;  // Makes this launcher leave ranks all of their host's cores.
};

// Nothing if no launcher started this process.
std::optional<Launch> DetectLaunch();

}  // namespace numagrad
