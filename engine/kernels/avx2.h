// Shared by the kernels that are written for AVX2. They are marked one by one, not compiled with -mavx2,
// so that no inline function that portable code also calls can end up with AVX instructions.
#pragma once

#include <immintrin.h>

#include <cstdint>

#define NUMAGRAD_AVX2 [[gnu::target("avx2,fma")]]
#define NUMAGRAD_AVX2_INLINE [[gnu::target("avx2,fma"), gnu::always_inline]] inline

namespace numagrad {

constexpr int64_t kLanes = 8;

// Selects the first `count` lanes; none if it is negative.
NUMAGRAD_AVX2_INLINE __m256i FirstLanes(int64_t count) {
  const auto lanes = static_cast<int>(count < kLanes ? count : kLanes);
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// Stores 1 to 8 lanes. A masked store takes several times as long on AMD's cores.
NUMAGRAD_AVX2_INLINE void StoreLanes(float* to, __m256 value, int64_t count) {
  if (count == kLanes) return _mm256_storeu_ps(to, value);
  __m128 part = _mm256_castps256_ps128(value);
  if ((count & 4) != 0) {
    _mm_storeu_ps(to, part);
    part = _mm256_extractf128_ps(value, 1);
    to += 4;
  }
  if ((count & 2) != 0) {
    _mm_storeu_si64(to, _mm_castps_si128(part));
    part = _mm_movehl_ps(part, part);
    to += 2;
  }
  if ((count & 1) != 0) _mm_store_ss(to, part);
}

}  // namespace numagrad
