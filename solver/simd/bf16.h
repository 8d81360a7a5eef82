#pragma once

#include <cstdint>

#include "solver/simd/isa.h"

namespace numagrad {

using Bf16 = uint16_t;  // The upper half of a float's bits.

// Rounds to nearest, ties to even, with libxsmm's bits, except that a NaN always stays a NaN.
void NarrowToBf16(const float* from, Bf16* to, int64_t count, Isa isa = BestIsa());

// Exact.
void WidenFromBf16(const Bf16* from, float* to, int64_t count, Isa isa = BestIsa());

}  // namespace numagrad
