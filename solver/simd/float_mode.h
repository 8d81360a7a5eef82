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

}  // namespace numagrad
