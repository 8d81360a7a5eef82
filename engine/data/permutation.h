#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "solver/random.h"

namespace numagrad {

// Element `index` of the key's permutation of [0, size), with no table: a Feistel network permutes the next
// power of four, and is applied again until the value is in range (Black and Rogaway, 2002).
constexpr int64_t Permute(int64_t index, int64_t size, RandomKey key) {
  constexpr int kRounds = 8;
  // Halves under three bits mix poorly.
  const int half = std::max(3, (static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1))) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t right = value & mask;
      value = right << half | ((value >> half ^ key.Bits(right * kRounds + round)) & mask);
    }
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

}  // namespace numagrad
