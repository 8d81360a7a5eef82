#include "solver/simd/float_mode.h"

#include <pmmintrin.h>

namespace numagrad {

// Out of line, because compilers move arithmetic across an inlined change of mode.
SolverFloatMode::SolverFloatMode() : saved_(_mm_getcsr()) {
  _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}

SolverFloatMode::~SolverFloatMode() { _mm_setcsr(saved_); }

}  // namespace numagrad
