#include "solver/numa/waiting.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <climits>

namespace numagrad {

// Every access is sequentially consistent, so either Advance sees the sleeper or the sleeper sees the new
// value. std::atomic::wait is no substitute: it adds spinning and yielding of its own, and counts sleepers
// in a table that all domains would share.

void Epoch::Advance() {
  ++value_;
  if (sleepers_ > 0) syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void Epoch::WaitPast(uint32_t seen, SpinTime spin) {
  using Clock = std::chrono::steady_clock;
  constexpr int kPausesPerClockRead = 32;
  for (const auto deadline = Clock::now() + spin; Clock::now() < deadline;) {
    for (int i = 0; i < kPausesPerClockRead; ++i) {
      if (value_ != seen) return;
      _mm_pause();
    }
  }
  ++sleepers_;
  while (value_ == seen) syscall(SYS_futex, &value_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
  --sleepers_;
}

}  // namespace numagrad
