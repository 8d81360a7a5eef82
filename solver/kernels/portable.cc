// SSE2, which every x86-64 has.

#include <emmintrin.h>
#include <libxsmm.h>

#include "solver/kernels/loops.h"

namespace numagrad {
namespace {

struct PortableTarget {
  using Float = float __attribute__((vector_size(16)));
  using Word = uint32_t __attribute__((vector_size(16)));
  using SignedWord = int32_t __attribute__((vector_size(16)));
  using Double = double __attribute__((vector_size(16)));
  struct Halves {
    __m128i first, second;
  };

  static Float Sqrt(Float x) { return _mm_sqrt_ps(x); }
  static Double LowDoubles(Float x) { return _mm_cvtps_pd(x); }
  static Double HighDoubles(Float x) { return _mm_cvtps_pd(_mm_movehl_ps(x, x)); }

  static Float Widen(const Bf16* from) {
    return _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadu_si64(from)));
  }

  static Halves UpperHalves(Word a, Word b, Word c, Word d) { return {Pack(a, b), Pack(c, d)}; }

  static Halves Round(Float a, Float b, Float c, Float d) {
    const Float values[] = {a, b, c, d};
    Halves rounded;
    libxsmm_rne_convert_fp32_bf16(reinterpret_cast<const float*>(values), reinterpret_cast<Bf16*>(&rounded),
                                  kLanes);
    return rounded;
  }

  static void Stream(float* to, Float x) { _mm_stream_ps(to, x); }
  static void Stream(Bf16* to, Halves x) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to), x.first);
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + 1, x.second);
  }

  static __m128i Pack(Word a, Word b) {
    return _mm_packs_epi32(_mm_srai_epi32(reinterpret_cast<__m128i>(a), 16),
                           _mm_srai_epi32(reinterpret_cast<__m128i>(b), 16));
  }
};

}  // namespace

constinit const Kernels kPortableKernels = Loops<Lanes<PortableTarget, 0, 1, 2, 3>>::Table();

}  // namespace numagrad
