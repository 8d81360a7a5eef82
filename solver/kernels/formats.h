#pragma once

#include <cstdint>

#include "solver/kernels/kernels.h"
#include "solver/simd/lanes.h"

// How each precision keeps a master and its state. A format's Store functions take `noise`, 16 random bits a
// lane, and StoreMaster returns what the replicas get. Set is StoreMaster for a value that a caller chose.

namespace numagrad {

// The hardware's prefetcher alone leaves a tenth of the bandwidth unused. Running on past the end is
// harmless, and keeps memory busy between small tensors that lie side by side.
template <typename L, typename T>
typename L::Floats LoadAhead(const void* array, int64_t i) {
  constexpr int64_t kElementsAhead = 384;
  const T* const at = static_cast<const T*>(array) + i;
  __builtin_prefetch(at + kElementsAhead);
  return L::Load(at);
}

template <typename L>
struct Fp32State {
  static typename L::Floats AdmitFloats(typename L::Floats gradient) { return gradient; }

  static typename L::Floats LoadState(const void* slot, int64_t i) { return LoadAhead<L, float>(slot, i); }

  static void StoreState(void* slot, int64_t i, typename L::Floats x, typename L::Words /*noise*/) {
    L::Store(static_cast<float*>(slot) + i, x);
  }
};

// What a format reads and writes beside the state, in locals that no store can alias.
struct MasterArrays {
  const void* weights;
  void* master;
  bool notice_edits;
};

template <typename L>
struct Fp32Format : Fp32State<L> {
  using Weight = float;
  using Floats = typename L::Floats;

  static Floats LoadMaster(MasterArrays at, int64_t i) { return LoadAhead<L, float>(at.weights, i); }
  static Floats StoreMaster(MasterArrays /*at*/, int64_t /*i*/, Floats x, typename L::Words /*noise*/) {
    return x;
  }
  static Floats Set(MasterArrays /*at*/, int64_t /*i*/, Floats x) { return x; }
};

template <typename L>
struct MixedFormat : Fp32State<L> {
  using Weight = Bf16;
  using Floats = typename L::Floats;
  using Halves = typename L::Halves;

  static Floats LoadMaster(MasterArrays at, int64_t i) {
    const Floats master = LoadAhead<L, float>(at.master, i);
    if (!at.notice_edits) [[likely]]
      return master;
    Bf16 rounded[kLanes];
    L::Store(rounded, L::Round(master));
    const auto weight = L::Bits(LoadAhead<L, Bf16>(at.weights, i));
    return L::FromBits(L::Select(L::IsZero(weight ^ L::Bits(L::Load(rounded))), L::Bits(master), weight));
  }

  static Halves StoreMaster(MasterArrays at, int64_t i, Floats x, typename L::Words /*noise*/) {
    L::Store(static_cast<float*>(at.master) + i, x);
    return L::Round(x);
  }

  static Halves Set(MasterArrays at, int64_t i, Floats x) { return StoreMaster(at, i, L::KeepNans(x), {}); }
};

// The weight is the nearest bf16, ties away from zero, so the rest fits a signed 16-bit number. That number
// has the same bits as the master's low half.
template <typename L>
struct SplitFormat : Fp32State<L> {
  using Weight = Bf16;
  using Floats = typename L::Floats;
  using Words = typename L::Words;
  using Halves = typename L::Halves;

  static Floats LoadMaster(MasterArrays at, int64_t i) {
    const Words high = L::Bits(LoadAhead<L, Bf16>(at.weights, i));
    const Words joined = high + L::ShiftInSign(L::Bits(LoadAhead<L, Bf16>(at.master, i)), 16);
    // An old low half would turn a weight that was set to zero or infinity from outside into a NaN.
    return L::FromBits(L::Select(L::IsNumber(L::FromBits(joined)), joined, high));
  }

  static Halves StoreMaster(MasterArrays at, int64_t i, Floats x, Words /*noise*/) {
    L::Store(static_cast<Bf16*>(at.master) + i, L::UpperHalves(L::Bits(x) << 16));
    return L::UpperHalves(L::Bits(x) + (L::IsNumber(x) & 0x8000));
  }

  static Halves Set(MasterArrays at, int64_t i, Floats x) { return StoreMaster(at, i, L::KeepNans(x), {}); }
};

// Noise added before truncation rounds up with a probability equal to the fraction dropped, so updates far
// below one bf16 step still count on average.
template <typename L>
struct CompactFormat {
  using Weight = Bf16;
  using Floats = typename L::Floats;
  using Words = typename L::Words;
  using Halves = typename L::Halves;

  // A float gradient is the one way in for a NaN whose lower half is not zero.
  static Floats AdmitFloats(Floats x) {
    return L::FromBits(L::Select(L::IsNumber(x), L::Bits(x), Words{} + 0x7fc00000));
  }

  static Floats LoadState(const void* slot, int64_t i) { return LoadAhead<L, Bf16>(slot, i); }
  static Floats LoadMaster(MasterArrays at, int64_t i) { return LoadState(at.weights, i); }

  static void StoreState(void* slot, int64_t i, Floats x, Words noise) {
    L::Store(static_cast<Bf16*>(slot) + i, RoundAtRandom(x, noise));
  }
  static Halves StoreMaster(MasterArrays /*at*/, int64_t /*i*/, Floats x, Words noise) {
    return RoundAtRandom(x, noise);
  }
  static Halves Set(MasterArrays /*at*/, int64_t /*i*/, Floats x) { return L::Round(L::KeepNans(x)); }

 private:
  // No carry can turn a NaN into a number: every NaN here has a zero lower half, as its bf16 source had.
  static Halves RoundAtRandom(Floats x, Words noise) { return L::UpperHalves(L::Bits(x) + noise); }
};

}  // namespace numagrad
