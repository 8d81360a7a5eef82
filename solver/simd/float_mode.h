#pragma once

namespace numagrad {

// For its lifetime, this thread rounds to nearest, traps nothing, and takes denormals as zero: state that
// decays under zero gradients would otherwise slow a step many times over. Then mode and flags are as they
// were.
class SolverFloatMode {
 public:
  SolverFloatMode();
  ~SolverFloatMode();
  SolverFloatMode(const SolverFloatMode&) = delete;
  SolverFloatMode& operator=(const SolverFloatMode&) = delete;

 private:
  unsigned saved_;
};

// For its lifetime, this thread has the mode that it had outside every SolverFloatMode. Threads inherit the
// mode of the one that starts them, and a host's threads must not get ours.
class CallersFloatMode {
 public:
  CallersFloatMode();
  ~CallersFloatMode();
  CallersFloatMode(const CallersFloatMode&) = delete;
  CallersFloatMode& operator=(const CallersFloatMode&) = delete;

 private:
  unsigned saved_;
};

}  // namespace numagrad
