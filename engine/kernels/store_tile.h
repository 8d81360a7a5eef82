#pragma once

#include "engine/kernels/avx2.h"
#include "engine/kernels/multiply.h"

namespace numagrad {

// Writes a product's sums from registers, as `c` says.
// The last vector of a tile that is not whole has only some of its lanes.
template <bool Whole, int Rows, int Vectors>
// NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array would drop the vectors' alignment.
NUMAGRAD_AVX2_INLINE void StoreTile(__m256 (&sums)[Rows][Vectors], const Result& c, int64_t columns) {
#pragma GCC unroll 12
  for (int v = 0; v < Vectors; ++v) {
    const bool whole = Whole || v + 1 < Vectors;
    const int64_t lanes = whole ? kLanes : columns - v * kLanes;
    const __m256i mask = FirstLanes(lanes);
    float* to = c.data + v * kLanes;
    if (c.accumulate) {
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        sums[r][v] +=
            whole ? _mm256_loadu_ps(to + r * c.row_stride) : _mm256_maskload_ps(to + r * c.row_stride, mask);
      }
    }
    if (c.bias != nullptr) {
      const __m256 bias = _mm256_maskload_ps(c.bias + v * kLanes, mask);
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) sums[r][v] += bias;
    }
    if (c.relu) {  // With the sum second, a NaN stays one.
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) sums[r][v] = _mm256_max_ps(_mm256_setzero_ps(), sums[r][v]);
    }
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) StoreLanes(to + r * c.row_stride, sums[r][v], lanes);
  }
}

}  // namespace numagrad
