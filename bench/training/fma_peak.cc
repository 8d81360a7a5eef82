// Prints the floating-point operations a second that some threads reach on multiply-adds in registers.
#include <omp.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "solver/simd/isa.h"

namespace {

constexpr int kChains = 12;  // More than latency times units, on every x86 core.
constexpr int64_t kRounds = 5'000'000;

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// Returns the operations done. The volatile ends keep the compiler from merging or dropping the chains.
template <typename Vector>
[[gnu::always_inline]] inline double Spin() {
  volatile float seed = 0.5f;
  const Vector factor = Vector{} + seed;
  std::array<Vector, kChains> sums;
#pragma GCC unroll 12
  for (int i = 0; i < kChains; ++i) sums[i] = Vector{} + seed;
  for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * factor + factor;
  }
#pragma GCC unroll 12
  for (int i = 0; i < kChains; ++i) seed = sums[i][0];
  return 2.0 * kRounds * kChains * sizeof(Vector) / sizeof(float);
}

double SpinPortable() { return Spin<Floats4>(); }
[[gnu::target("avx2,fma")]] double SpinAvx2() { return Spin<Floats8>(); }
[[gnu::target("avx512f")]] double SpinAvx512() { return Spin<Floats16>(); }

}  // namespace

int main(int argc, char** argv) {
  const auto spin = std::array{SpinPortable, SpinAvx2, SpinAvx512}[static_cast<int>(numagrad::BestIsa())];
  if (argc > 1) omp_set_num_threads(static_cast<int>(std::strtol(argv[1], nullptr, 10)));
  double best = 0;
  for (int attempt = 0; attempt < 20; ++attempt) {
    double operations = 0;
    const double start = omp_get_wtime();
#pragma omp parallel reduction(+ : operations)
    operations += spin();
    best = std::max(best, operations / (omp_get_wtime() - start));
  }
  std::cout << best << '\n';
}
