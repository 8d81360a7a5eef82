#pragma once

#include <unistd.h>

#include <atomic>

namespace numagrad::capi {

// A mutex that a forked child finds free, even if a thread of its parent held it. Making the fork wait for it
// instead could deadlock the parent: an OpenMP runtime's own fork handler holds locks that a step needs.
class Turn {
 public:
  void lock() {
    const pid_t process = getpid();
    while (holder_.exchange(process) == process) holder_.wait(process);
  }

  void unlock() {
    holder_ = 0;
    holder_.notify_one();
  }

 private:
  std::atomic<pid_t> holder_ = 0;
};

}  // namespace numagrad::capi
