// Tensors pass between memory and files a chunk at a time, so that neither side is ever copied whole.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "solver/function_ref.h"

namespace numagrad::checkpoint {

static_assert(std::endian::native == std::endian::little, "Values are stored as they lie in memory.");

inline constexpr int64_t kChunkValues = int64_t{1} << 18;

// Takes a tensor's values from element `first` on.
using ValueSink = FunctionRef<void(int64_t first, std::span<const float> values)>;

inline void ForEachChunk(int64_t count, FunctionRef<void(int64_t first, std::span<float> buffer)> visit) {
  std::vector<float> buffer(static_cast<size_t>(std::min(count, kChunkValues)));
  for (int64_t first = 0; first < count; first += kChunkValues) {
    visit(first, std::span(buffer).first(static_cast<size_t>(std::min(count - first, kChunkValues))));
  }
}

template <typename T>
std::string_view BytesOf(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename T>
std::span<uint8_t> WritableBytesOf(std::span<T> values) {
  return {reinterpret_cast<uint8_t*>(values.data()), values.size_bytes()};
}

}  // namespace numagrad::checkpoint
