#include "solver/simd/float_mode.h"

#include <pmmintrin.h>

namespace numagrad {
namespace {

thread_local const unsigned* outermost_saved_mode = nullptr;

}  // namespace

// Out of line, because compilers move arithmetic across an inlined change of mode.
SolverFloatMode::SolverFloatMode() : saved_(_mm_getcsr()) {
  if (outermost_saved_mode == nullptr) outermost_saved_mode = &saved_;
  _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}

SolverFloatMode::~SolverFloatMode() {
  if (outermost_saved_mode == &saved_) outermost_saved_mode = nullptr;
  _mm_setcsr(saved_);
}

CallersFloatMode::CallersFloatMode() : saved_(_mm_getcsr()) {
  if (outermost_saved_mode != nullptr) _mm_setcsr(*outermost_saved_mode);
}

CallersFloatMode::~CallersFloatMode() { _mm_setcsr(saved_); }

}  // namespace numagrad
