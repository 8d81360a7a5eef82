#pragma once

#include <cstddef>

#include "solver/numa/workers.h"

namespace numagrad {

// One worker, which is whichever thread asks: for small problems, and for programs that want no threads.
class CallingThread final : public Workers {
 public:
  int domains() const override { return 1; }
  int threads(int /*domain*/) const override { return 1; }
  void Run(FunctionRef<void(Worker)> job) override { job({0, 0}); }
  Buffer Allocate(int /*domain*/, size_t bytes) override { return Buffer(bytes); }
};

}  // namespace numagrad
