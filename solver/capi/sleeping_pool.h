#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "solver/capi/guest_thread.h"
#include "solver/function_ref.h"
#include "solver/numa/waiting.h"
#include "solver/numa/workers.h"

namespace numagrad {

// Threads that sleep between jobs. A job is cut into shares, and a domain's threads claim its shares one by
// one, so a thread that wakes late, or finds its core taken by the host, holds nobody up.
class SleepingPool {
 public:
  // Both have a count for each domain. With one domain, the caller of Run is one of its threads. `settle`
  // runs first on each new thread, with its domain.
  SleepingPool(const std::vector<int>& threads, std::vector<int> shares, std::function<void(int)> settle);
  ~SleepingPool();

  // Calls `job` once for each share and waits for them all. Callers take turns.
  void Run(FunctionRef<void(Worker)> job);

 private:
  struct alignas(kUnsharedAlignment) Unclaimed {
    std::atomic<int64_t> count = 0;  // Falls below zero as threads find that nothing is left.
  };

  void Serve(int domain);
  void WorkOff(int domain);
  void Stop();

  const std::vector<int> shares_;
  const std::function<void(int)> settle_;
  std::mutex turn_;
  const FunctionRef<void(Worker)>* job_ = nullptr;
  std::vector<Unclaimed> unclaimed_;
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  Epoch started_, finished_;
  std::deque<GuestThread> threads_;
};

}  // namespace numagrad
