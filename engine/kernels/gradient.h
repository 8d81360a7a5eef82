#pragma once

#include <cstdint>

namespace numagrad {

// Where a gradient goes. The first writer overwrites and later ones add, so no buffer is ever cleared first.
struct Gradient {
  float* data = nullptr;  // Null if nobody reads it.
  bool accumulate = false;

  explicit operator bool() const { return data != nullptr; }
  Gradient operator+(int64_t offset) const { return {data + offset, accumulate}; }

  void Write(int64_t i, float value) const { data[i] = accumulate ? data[i] + value : value; }

  // Stores value(i) at each i in [begin, end).
  template <typename Value>
  void Write(int64_t begin, int64_t end, const Value& value) const {
    float* out = data;
    if (accumulate) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) out[i] += value(i);
    } else {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) out[i] = value(i);
    }
  }
};

}  // namespace numagrad
