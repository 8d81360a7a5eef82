#include <algorithm>
#include <array>

#include "solver/kernels/kernels.h"
#include "solver/simd/bf16.h"
#include "solver/simd/float_mode.h"
#include "solver/simd/lanes.h"

namespace numagrad {
namespace {

template <typename From, typename To>
void Convert(void (*loop)(const From*, To*, int64_t), const From* from, To* to, int64_t count) {
  const int64_t rest = count % kLanes;
  const int64_t body = count - rest;
  loop(from, to, body);
  if (rest == 0) return;
  std::array<From, kLanes> padded = {};
  std::array<To, kLanes> converted;
  std::copy_n(from + body, rest, padded.begin());
  loop(padded.data(), converted.data(), kLanes);
  std::copy_n(converted.begin(), rest, to + body);
}

}  // namespace

void NarrowToBf16(const float* from, Bf16* to, int64_t count, Isa isa) {
  const SolverFloatMode mode;  // Testing a signalling NaN raises a flag.
  Convert(KernelsFor(isa).narrow, from, to, count);
}

void WidenFromBf16(const Bf16* from, float* to, int64_t count, Isa isa) {
  Convert(KernelsFor(isa).widen, from, to, count);
}

}  // namespace numagrad
