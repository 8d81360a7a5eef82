// Lets a loop be written once for AVX2 and AVX-512.
#pragma once

#include <cstdint>
#include <cstring>

#include "engine/kernels/avx2.h"
#include "engine/kernels/avx512.h"
#include "engine/kernels/parallel.h"
#include "solver/simd/isa.h"

namespace numagrad {

// Vectors cross to the functions that name an instruction set by reference, since they and their callers
// would pass them by value differently.
struct Avx2Lanes {
  using Floats = float __attribute__((vector_size(32)));
  using Bits = int __attribute__((vector_size(32)));

  NUMAGRAD_AVX2 static void ReadSome(Floats& lanes, const float* from, int64_t count) {
    lanes = _mm256_maskload_ps(from, FirstLanes(count));
  }
  NUMAGRAD_AVX2 static void WriteSome(float* to, const Floats& lanes, int64_t count) {
    StoreLanes(to, lanes, count);
  }
};

struct Avx512Lanes {
  using Floats = float __attribute__((vector_size(64)));
  using Bits = int __attribute__((vector_size(64)));

  NUMAGRAD_AVX512 static void ReadSome(Floats& lanes, const float* from, int64_t count) {
    lanes = _mm512_maskz_loadu_ps(FirstWideLanes(count), from);
  }
  NUMAGRAD_AVX512 static void WriteSome(float* to, const Floats& lanes, int64_t count) {
    _mm512_mask_storeu_ps(to, FirstWideLanes(count), lanes);
  }
};

template <typename Lanes>
struct WholeVectors {
  using Floats = typename Lanes::Floats;
  static constexpr int64_t kCount = sizeof(Floats) / sizeof(float);

  // The last few floats of a run.
  struct Partial {
    int64_t count;

    Floats Read(const float* from) const {
      Floats lanes;
      Lanes::ReadSome(lanes, from, count);
      return lanes;
    }
    void Write(float* to, Floats lanes) const { Lanes::WriteSome(to, lanes, count); }
  };

  Floats Zeros() const { return Floats{}; }
  Floats Read(const float* from) const {
    Floats lanes;
    std::memcpy(&lanes, from, sizeof lanes);
    return lanes;
  }
  void Write(float* to, Floats lanes) const { std::memcpy(to, &lanes, sizeof lanes); }

  // Calls body(offset, this or a Partial) for each vector of `count` floats.
  template <typename Body>
  void ForEach(int64_t count, const Body& body) const {
    int64_t offset = 0;
    for (; offset + kCount <= count; offset += kCount) body(offset, *this);
    if (offset < count) body(offset, Partial{count - offset});
  }

  // Clears the lanes whose sign bit is set. GCC would split a comparison into lanes before it knows the
  // target.
  Floats Rectified(Floats lanes) const {
    const auto bits = reinterpret_cast<typename Lanes::Bits>(lanes);
    return reinterpret_cast<Floats>(bits & ~(bits >> 31));
  }
};

template <typename Body>
NUMAGRAD_AVX512 [[gnu::flatten]] void RunWithAvx512(const Body& body) {
  body();
}

// Calls body(WholeVectors), compiled for AVX-512 if `isa` is, and otherwise for AVX2.
template <typename Body>
void WithVectors(Isa isa, const Body& body) {
  if (isa == Isa::kAvx512) return RunWithAvx512([&] { body(WholeVectors<Avx512Lanes>()); });
  RunWithAvx2([&] { body(WholeVectors<Avx2Lanes>()); });
}

}  // namespace numagrad
