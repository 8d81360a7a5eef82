#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/kernels/gradient.h"
#include "engine/kernels/parallel.h"

namespace numagrad {

// Stores value(i) at each i in [0, count), if anyone wants it.
template <typename Value>
void Map(Gradient out, int64_t count, const Value& value) {
  if (out) ParallelFor(count, 1, [&](int64_t begin, int64_t end) { out.Write(begin, end, value); });
}

template <typename Value>
void Map(float* out, int64_t count, const Value& value) {
  Map(Gradient{out}, count, value);
}

inline void Copy(const float* in, Gradient out, int64_t count) {
  Map(out, count, [in](int64_t i) { return in[i]; });
}

constexpr int64_t kSumSlot = 8;  // Doubles in a cache line.

inline size_t SumScratchBytes() { return TeamSize() * kSumSlot * sizeof(double); }

// The sum of term(i) over [0, count), in an order that depends on the team's size alone.
template <typename Term>
double Sum(int64_t count, std::byte* scratch, const Term& term) {
  auto* partial = reinterpret_cast<double*>(scratch);
  const int threads = TeamSize();
  OnTeam([&](int thread) {
    const Range range = Share(count, thread, threads);
    double sum = 0;
    for (int64_t i = range.begin; i < range.end; ++i) sum += term(i);
    partial[thread * kSumSlot] = sum;
  });
  double sum = 0;
  for (int thread = 0; thread < threads; ++thread) sum += partial[thread * kSumSlot];
  return sum;
}

}  // namespace numagrad
