#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "solver/numa/workers.h"

namespace numagrad {

// Loops that do next to no arithmetic, each worker on memory of its own domain. The fastest of them stands
// for the limit that memory sets. Which one that is varies by machine.
class PlainLoops {
 public:
  static constexpr std::array<std::string_view, 6> kNames = {"1 updated",         "2 updated",
                                                             "1 read, 1 updated", "1 read, 2 updated",
                                                             "1 read, 3 updated", "2 read, 1 updated"};

  PlainLoops(Workers& workers, int64_t bytes);

  // Goes once through all of the memory, as the number of arrays that the loop's name gives.
  void Run(int loop);
  int64_t BytesMoved(int loop) const;

 private:
  Workers& workers_;
  int64_t floats_per_worker_;
  std::vector<Buffer> memory_;  // For each domain.
};

}  // namespace numagrad
