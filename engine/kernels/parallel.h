// Loops over the calling root's OpenMP team. A region always has the whole team, since a smaller one would
// end pinned workers. Bodies must not throw.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace numagrad {

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

constexpr int64_t kLineFloats = 16;

// Bytes for `count` floats, in whole cache lines.
constexpr size_t FloatBytes(int64_t count) { return RoundUp(count, kLineFloats) * sizeof(float); }

// Takes `count` elements, and the rest of their last cache line, from the front of a workspace.
template <typename T = float>
T* Take(std::byte*& memory, int64_t count) {
  T* taken = reinterpret_cast<T*>(memory);
  memory += RoundUp(count * static_cast<int64_t>(sizeof(T)), kLineFloats * sizeof(float));
  return taken;
}

struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
};

// Part `index` of [0, total) cut into `parts` of whole units that differ by at most one.
constexpr Range Share(int64_t total, int64_t index, int64_t parts, int64_t unit = 1) {
  const int64_t units = CeilDiv(total, unit);
  return {std::min(total, units * index / parts * unit), std::min(total, units * (index + 1) / parts * unit)};
}

inline int TeamSize() { return omp_get_max_threads(); }

inline bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

// `flatten` inlines all that the body calls, so plain loops get AVX2 code that no other caller can reach.
// These loops wait for memory, so wider vectors would gain nothing.
template <typename Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void RunWithAvx2(const Body& body) {
  body();
}

template <typename Body>
void Vectorized(const Body& body) {
  if (HasAvx2()) {
    RunWithAvx2(body);
  } else {
    body();
  }
}

// Calls body(thread) on each thread of the team.
template <typename Body>
void OnTeam(const Body& body) {
#pragma omp parallel
  body(omp_get_thread_num());
}

// Inside OnTeam: waits for the whole team.
inline void TeamBarrier() {
#pragma omp barrier
}

// Calls body(begin, end) on shares of [0, count). An item is about `item_size` elements of work.
template <typename Body>
void ParallelFor(int64_t count, int64_t item_size, const Body& body) {
  constexpr int64_t kWorthATeam = 8192;
  const auto run = [&](Range range) { Vectorized([&] { body(range.begin, range.end); }); };
  if (count * item_size < kWorthATeam) return run({0, count});
  const int threads = TeamSize();
  OnTeam([&](int thread) { run(Share(count, thread, threads, item_size == 1 ? kLineFloats : 1)); });
}

}  // namespace numagrad
