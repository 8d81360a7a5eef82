#include "solver/bench/plain_loops.h"

#include <algorithm>
#include <numeric>

#include "solver/shard_plan.h"
#include "solver/simd/isa.h"

namespace numagrad {
namespace {

struct LoopShape {
  int read, updated;
};
constexpr std::array<LoopShape, PlainLoops::kNames.size()> kShapes = {
    {{0, 1}, {0, 2}, {1, 1}, {1, 2}, {1, 3}, {2, 1}}};

// Whole cache lines for each of up to four arrays.
constexpr int64_t kGranule = 12 * 16;

template <typename Vector, int kLoop>
[[gnu::always_inline]] inline void Sweep(float* memory, int64_t floats) {
  constexpr LoopShape kShape = kShapes[kLoop];
  auto* const vectors = reinterpret_cast<Vector*>(memory);
  const int64_t length =
      floats / (kShape.read + kShape.updated) / static_cast<int64_t>(sizeof(Vector) / sizeof(float));
  for (int64_t i = 0; i < length; ++i) {
    Vector sum = Vector{} + 1;
#pragma GCC unroll 2
    for (int array = 0; array < kShape.read; ++array) sum += vectors[array * length + i];
      // Reflecting keeps the values small, however long the loops run.
#pragma GCC unroll 3
    for (int array = kShape.read; array < kShape.read + kShape.updated; ++array) {
      vectors[array * length + i] = 0.25F * (sum - vectors[array * length + i]);
    }
  }
}

template <typename Vector, int... kLoop>
[[gnu::always_inline]] inline void SweepAs(int loop, float* memory, int64_t floats,
                                           std::integer_sequence<int, kLoop...> /*all*/) {
  ((loop == kLoop ? Sweep<Vector, kLoop>(memory, floats) : void()), ...);
}

using EveryLoop = std::make_integer_sequence<int, kShapes.size()>;

void SweepPortable(int loop, float* memory, int64_t floats) {
  using Vector = float __attribute__((vector_size(16)));
  SweepAs<Vector>(loop, memory, floats, EveryLoop());
}

[[gnu::target("avx2")]] void SweepAvx2(int loop, float* memory, int64_t floats) {
  using Vector = float __attribute__((vector_size(32)));
  SweepAs<Vector>(loop, memory, floats, EveryLoop());
}

[[gnu::target("avx512f")]] void SweepAvx512(int loop, float* memory, int64_t floats) {
  using Vector = float __attribute__((vector_size(64)));
  SweepAs<Vector>(loop, memory, floats, EveryLoop());
}

int64_t WorkerCount(const Workers& workers) {
  const std::vector<int> threads = ThreadsOf(workers);
  return std::accumulate(threads.begin(), threads.end(), int64_t{0});
}

}  // namespace

PlainLoops::PlainLoops(Workers& workers, int64_t bytes)
    : workers_(workers),
      floats_per_worker_(std::max<int64_t>(bytes / 4 / WorkerCount(workers) / kGranule, 1) * kGranule) {
  for (int domain = 0; domain < workers.domains(); ++domain) {
    memory_.push_back(workers.Allocate(domain, workers.threads(domain) * floats_per_worker_ * sizeof(float)));
  }
  workers.Run([&](Worker worker) {
    std::fill_n(memory_[worker.domain].as<float>() + worker.thread * floats_per_worker_, floats_per_worker_,
                1.0F);
  });
}

void PlainLoops::Run(int loop) {
  constexpr std::array kByIsa = {SweepPortable, SweepAvx2, SweepAvx512};
  const auto sweep = kByIsa[static_cast<size_t>(BestIsa())];
  workers_.Run([&](Worker worker) {
    sweep(loop, memory_[worker.domain].as<float>() + worker.thread * floats_per_worker_, floats_per_worker_);
  });
}

int64_t PlainLoops::BytesMoved(int loop) const {
  const LoopShape shape = kShapes[loop];
  const int64_t array_bytes = floats_per_worker_ / (shape.read + shape.updated) * 4 * WorkerCount(workers_);
  return array_bytes * (shape.read + 2 * shape.updated);
}

}  // namespace numagrad
