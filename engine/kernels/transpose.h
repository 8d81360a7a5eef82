#pragma once

#include <cstdint>

#include "engine/kernels/gradient.h"

namespace numagrad {

// From [count, columns, rows] to [count, rows, columns], on the team.
void TransposeEach(int64_t count, int64_t rows, int64_t columns, const float* in, Gradient out);

}  // namespace numagrad
