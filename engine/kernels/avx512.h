// Shared by the kernels that are written for AVX-512, and marked one by one as those for AVX2 are.
#pragma once

#include <immintrin.h>

#include <cstdint>

#define NUMAGRAD_AVX512 [[gnu::target("avx512f,avx512vl,avx512dq,fma")]]
#define NUMAGRAD_AVX512_INLINE [[gnu::target("avx512f,avx512vl,avx512dq,fma"), gnu::always_inline]] inline

namespace numagrad {

constexpr int64_t kWideLanes = 16;

// Selects the first 1 to 16 lanes.
constexpr __mmask16 FirstWideLanes(int64_t count) { return static_cast<__mmask16>((1U << count) - 1); }

}  // namespace numagrad
