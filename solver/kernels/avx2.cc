#include <immintrin.h>

#include "solver/kernels/loops.h"

namespace numagrad {
namespace {

struct Avx2Target {
  using Float = float __attribute__((vector_size(32)));
  using Word = uint32_t __attribute__((vector_size(32)));
  using SignedWord = int32_t __attribute__((vector_size(32)));
  using Double = double __attribute__((vector_size(32)));
  using Halves = __m256i;

  static Float Sqrt(Float x) { return _mm256_sqrt_ps(x); }
  static Double LowDoubles(Float x) { return _mm256_cvtps_pd(_mm256_castps256_ps128(x)); }
  static Double HighDoubles(Float x) { return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)); }

  // The broadcast is part of the load, which leaves one shuffle; extending and shifting would be two steps.
  static Float Widen(const Bf16* from) {
    const __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    const __m256i to_upper_halves = _mm256_setr_epi32(0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff,
                                                      0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff);
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(both, to_upper_halves));
  }

  static Halves UpperHalves(Word a, Word b) {
    const __m256i packed =
        _mm256_packus_epi32(reinterpret_cast<__m256i>(a >> 16), reinterpret_cast<__m256i>(b >> 16));
    return _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
  }

  // libxsmm has no AVX2 form, and its scalar one would make the step several times slower.
  static Halves Round(Float a, Float b) { return UpperHalves(Biased(a), Biased(b)); }

  static Word Biased(Float x) {
    const Word bits = reinterpret_cast<Word>(x);
    const Word is_number = reinterpret_cast<Word>(_mm256_cmp_ps(x, x, _CMP_ORD_Q));
    return bits + ((0x7fff + ((bits >> 16) & 1)) & is_number);
  }

  static void Stream(float* to, Float x) { _mm256_stream_ps(to, x); }
  static void Stream(Bf16* to, Halves x) { _mm256_stream_si256(reinterpret_cast<__m256i*>(to), x); }
};

}  // namespace

constinit const Kernels kAvx2Kernels = Loops<Lanes<Avx2Target, 0, 1>>::Table();

}  // namespace numagrad
