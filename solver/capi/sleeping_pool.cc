#include "solver/capi/sleeping_pool.h"

#include <pthread.h>

#include <numeric>
#include <utility>

namespace numagrad {
namespace {

// Only the caller spins, only for the last shares, and for about as long as waking it would take.
constexpr SpinTime kCallerSpin{50};

}  // namespace

SleepingPool::SleepingPool(const std::vector<int>& threads, std::vector<int> shares,
                           std::function<void(int)> settle)
    : shares_(std::move(shares)), settle_(std::move(settle)), unclaimed_(shares_.size()) {
  try {
    for (int domain = 0; domain < std::ssize(threads); ++domain) {
      for (int thread = threads.size() == 1 ? 1 : 0; thread < threads[domain]; ++thread) {
        threads_.emplace_back([this, domain] { Serve(domain); });
      }
    }
  } catch (...) {
    Stop();
    throw;
  }
}

SleepingPool::~SleepingPool() { Stop(); }

void SleepingPool::Stop() {
  stopping_ = true;
  started_.Advance();
  threads_.clear();
}

void SleepingPool::Run(FunctionRef<void(Worker)> job) {
  const std::lock_guard lock(turn_);
  const uint32_t finished = finished_.Read();
  job_ = &job;
  unfinished_ = std::accumulate(shares_.begin(), shares_.end(), 0);
  for (size_t domain = 0; domain < shares_.size(); ++domain) unclaimed_[domain].count = shares_[domain];
  started_.Advance();
  if (shares_.size() == 1) WorkOff(0);
  finished_.WaitPast(finished, kCallerSpin);
}

void SleepingPool::Serve(int domain) {
  pthread_setname_np(pthread_self(), "numagrad");
  settle_(domain);
  for (uint32_t seen = started_.Read(); !stopping_; seen = started_.Read()) {
    WorkOff(domain);
    started_.WaitPast(seen, SpinTime::zero());
  }
}

// A thread reads job_ only while it holds a share, and so only while that job's Run waits.
void SleepingPool::WorkOff(int domain) {
  for (int64_t left = 0; (left = unclaimed_[domain].count--) > 0;) {
    (*job_)({domain, shares_[domain] - static_cast<int>(left)});
    if (--unfinished_ == 0) finished_.Advance();
  }
}

}  // namespace numagrad
