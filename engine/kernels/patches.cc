#include "engine/kernels/patches.h"

#include <algorithm>

#include "engine/kernels/avx2.h"

namespace numagrad {
namespace {

// These two write whole vectors. What they overrun is written later, or is the room's margin.
NUMAGRAD_AVX2_INLINE void ClearRun(float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) _mm256_storeu_ps(to + i, _mm256_setzero_ps());
}

NUMAGRAD_AVX2_INLINE void CopyRun(const float* from, float* to, int64_t count, __m256i last_lanes) {
  int64_t i = 0;
  for (; i + kLanes < count; i += kLanes) _mm256_storeu_ps(to + i, _mm256_loadu_ps(from + i));
  _mm256_storeu_ps(to + i, _mm256_maskload_ps(from + i, last_lanes));
}

NUMAGRAD_AVX2_INLINE __m256i LastLanes(int64_t count) { return FirstLanes((count - 1) % kLanes + 1); }

// Copies `count` floats for each of `pixels` windows from an input line of `size` floats, the first from
// offset `start`, with zeros for what lies outside the line.
NUMAGRAD_AVX2 void GatherRuns(const float* line, int64_t size, int64_t start, int64_t step, int64_t count,
                              int64_t pixels, float* to, int64_t to_stride) {
  const __m256i last_lanes = LastLanes(count);
  for (; pixels > 0; --pixels, start += step, to += to_stride) {
    if (start >= 0 && start + count <= size) {
      CopyRun(line + start, to, count, last_lanes);
      continue;
    }
    const int64_t begin = std::clamp<int64_t>(-start, 0, count),
                  end = std::clamp<int64_t>(size - start, begin, count);
    ClearRun(to, begin);
    if (begin < end) CopyRun(line + start + begin, to + begin, end - begin, LastLanes(end - begin));
    ClearRun(to + end, count - end);
  }
}

NUMAGRAD_AVX2 void AddRun(const float* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    _mm256_storeu_ps(to + i, _mm256_loadu_ps(to + i) + _mm256_loadu_ps(from + i));
  if (i >= count) return;
  const __m256i mask = FirstLanes(count - i);
  StoreLanes(to + i, _mm256_maskload_ps(to + i, mask) + _mm256_maskload_ps(from + i, mask), count - i);
}

}  // namespace

Matrix Patches::Block(Range rows, Range columns, float* room, int64_t room_stride) const {
  const Product& p = product_;
  const int64_t run = p.kernel[1] * p.inputs, line_size = p.in[1] * p.inputs;
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t line = row / p.out[1], first_pixel = row % p.out[1];
    const int64_t pixels = std::min(p.out[1] - first_pixel, rows.end - row);
    const float* image = x_ + line / p.out[0] * p.in[0] * line_size;
    const int64_t top = line % p.out[0] * p.stride[0] - p.pad[0];
    for (int64_t tap_row = columns.begin / run; tap_row * run < columns.end; ++tap_row) {
      const int64_t begin = std::max(columns.begin, tap_row * run),
                    end = std::min(columns.end, (tap_row + 1) * run);
      const bool inside = top + tap_row >= 0 && top + tap_row < p.in[0];
      GatherRuns(image + (inside ? (top + tap_row) * line_size : 0), inside ? line_size : 0,
                 (first_pixel * p.stride[1] - p.pad[1]) * p.inputs + begin - tap_row * run,
                 p.stride[1] * p.inputs, end - begin, pixels,
                 room + (row - rows.begin) * room_stride + begin - columns.begin, room_stride);
    }
    row += pixels;
  }
  return {room, room_stride, 1};
}

void AddRuns(const Product& product, const float* runs, float* line) {
  const int64_t run = product.kernel[1] * product.inputs, size = product.in[1] * product.inputs;
  for (int64_t pixel = 0; pixel < product.out[1]; ++pixel) {
    const int64_t start = (pixel * product.stride[1] - product.pad[1]) * product.inputs;
    const int64_t begin = std::max<int64_t>(-start, 0), end = std::min(run, size - start);
    if (begin < end) AddRun(runs + pixel * run + begin, line + start + begin, end - begin);
  }
}

}  // namespace numagrad
