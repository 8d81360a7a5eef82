#pragma once

#include <cstdint>

namespace numagrad {

// SplitMix64's output function (Steele, Lea and Flood): a bijection in which every bit moves every other.
constexpr uint64_t MixBits(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Random numbers as a function of a key and an index. With no state to advance, a result depends neither
// on the thread that draws it nor on where a run was resumed.
class RandomKey {
 public:
  constexpr explicit RandomKey(uint64_t seed) : key_(MixBits(seed)) {}

  // An independent key, for a layer, a step or a sample.
  constexpr RandomKey Fork(uint64_t branch) const { return RandomKey(Bits(branch)); }

  constexpr uint64_t Bits(uint64_t index) const { return MixBits(key_ + (index + 1) * 0x9e3779b97f4a7c15); }

  // In [0, 1).
  constexpr double Uniform(uint64_t index) const { return static_cast<double>(Bits(index) >> 11) * 0x1p-53; }

  // In [0, bound). The bias is below bound / 2^64.
  constexpr int64_t Below(uint64_t index, int64_t bound) const {
    return static_cast<int64_t>(Bits(index) % static_cast<uint64_t>(bound));
  }

 private:
  uint64_t key_;
};

}  // namespace numagrad
