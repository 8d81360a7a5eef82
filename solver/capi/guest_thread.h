#pragma once

#include <pthread.h>

#include <functional>

#include "solver/numa/buffer.h"

namespace numagrad {

// A thread that takes none of the host's signals and has a stack of its own. In a forked child, glibc would
// give it the stack, and so the handle, of one of the parent's threads. PyTorch still joins those at exit,
// and would wait for ours for ever.
class GuestThread {
 public:
  explicit GuestThread(std::function<void()> body);  // Throws Error.
  GuestThread(const GuestThread&) = delete;
  GuestThread& operator=(const GuestThread&) = delete;
  ~GuestThread() { pthread_join(handle_, nullptr); }

 private:
  std::function<void()> body_;
  Buffer stack_;
  pthread_t handle_ = {};
};

}  // namespace numagrad
