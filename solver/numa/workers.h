#pragma once

#include <cstddef>

#include "solver/function_ref.h"
#include "solver/numa/buffer.h"

namespace numagrad {

struct Worker {
  int domain;
  int thread;  // Within its domain.
};

// All that the solver asks of threads and memory, so that it can run on the trainer's teams or as a guest
// in another program's process.
class Workers {
 public:
  virtual ~Workers() = default;

  virtual int domains() const = 0;
  virtual int threads(int domain) const = 0;

  // Runs `job` once on every worker and waits for all of them. `job` must not throw. Allocates nothing,
  // except that a first call may start threads, and throws if it cannot.
  virtual void Run(FunctionRef<void(Worker)> job) = 0;

  // Zeroed memory on the domain's nodes. Safe from any thread.
  virtual Buffer Allocate(int domain, size_t bytes) = 0;
};

}  // namespace numagrad
