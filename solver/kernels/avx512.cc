// GCC 12 takes the deliberately undefined operands inside its own AVX-512 intrinsics for mistakes.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <immintrin.h>
#include <libxsmm_intrinsics_x86.h>

#include "solver/kernels/loops.h"

namespace numagrad {
namespace {

struct Avx512Target {
  using Float = float __attribute__((vector_size(64)));
  using Word = uint32_t __attribute__((vector_size(64)));
  using SignedWord = int32_t __attribute__((vector_size(64)));
  using Double = double __attribute__((vector_size(64)));
  using Halves = __m256i;

  static Float Sqrt(Float x) { return _mm512_sqrt_ps(x); }
  static Double LowDoubles(Float x) { return _mm512_cvtps_pd(_mm512_castps512_ps256(x)); }
  static Double HighDoubles(Float x) { return _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1)); }

  static Float Widen(const Bf16* from) {
    return LIBXSMM_INTRINSICS_MM512_CVTPBH_PS(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }

  static Halves UpperHalves(Word x) { return _mm512_cvtepi32_epi16(reinterpret_cast<__m512i>(x >> 16)); }
  static Halves Round(Float x) { return LIBXSMM_INTRINSICS_MM512_CVT_FP32_BF16(x); }

  static void Stream(float* to, Float x) { _mm512_stream_ps(to, x); }
  static void Stream(Bf16* to, Halves x) { _mm256_stream_si256(reinterpret_cast<__m256i*>(to), x); }
};

}  // namespace

constinit const Kernels kAvx512Kernels = Loops<Lanes<Avx512Target, 0>>::Table();

}  // namespace numagrad
