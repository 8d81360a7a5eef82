#include "engine/kernels/multiply.h"

#include <algorithm>

#include "engine/kernels/avx2.h"
#include "engine/kernels/parallel.h"

// Arrays of vectors stand for registers here, and std::array would drop their alignment attribute.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace numagrad {
namespace {

template <int Rows, int Vectors>
NUMAGRAD_AVX2_INLINE void StoreTile(__m256 (&sums)[Rows][Vectors], const Result& c, int64_t columns) {
  const Result out = c;  // Vector stores may alias anything, but not a copy.
#pragma GCC unroll 3
  for (int v = 0; v < Vectors; ++v) {
    const int64_t lanes = v + 1 < Vectors ? kLanes : columns - v * kLanes;
    const __m256i mask = FirstLanes(lanes);
    float* to = out.data + v * kLanes;
    if (out.accumulate) {
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) sums[r][v] += _mm256_maskload_ps(to + r * out.row_stride, mask);
    }
    if (out.bias != nullptr) {
      const __m256 bias = _mm256_maskload_ps(out.bias + v * kLanes, mask);
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) sums[r][v] += bias;
    }
    if (out.relu) {  // With the sum second, a NaN stays one.
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) sums[r][v] = _mm256_max_ps(_mm256_setzero_ps(), sums[r][v]);
    }
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) StoreLanes(to + r * out.row_stride, sums[r][v], lanes);
  }
}

template <int Rows, int Vectors>
NUMAGRAD_AVX2_INLINE void MultiplyTile(const Matrix& a, const Panels& b, const Result& c, int64_t columns,
                                       int64_t depth) {
  __m256 sums[Rows][Vectors] = {};
  const float* a_rows[Rows];
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    a_rows[r] = a.data + r * a.row_stride;
    __builtin_prefetch(c.data + r * c.row_stride + columns - 1);
  }
  const float* b_row = b.data;
  const int64_t a_step = a.column_stride, b_step = b.row_stride, next_panel = b.panel_stride;
  for (int64_t k = 0, end = depth * a_step; k != end; k += a_step, b_row += b_step) {
    __m256 right[Vectors];
#pragma GCC unroll 3
    for (int v = 0; v < Vectors; ++v) right[v] = _mm256_loadu_ps(b_row + (v < 2 ? v * kLanes : next_panel));
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const __m256 left = _mm256_set1_ps(a_rows[r][k]);
#pragma GCC unroll 3
      for (int v = 0; v < Vectors; ++v) sums[r][v] = _mm256_fmadd_ps(left, right[v], sums[r][v]);
    }
  }
  StoreTile(sums, c, columns);
}

// A lone vector at the end would wait for its own sums, so it joins the last whole panel.
template <int Rows>
NUMAGRAD_AVX2 void MultiplyStrip(const Matrix& a, Panels b, Result c, int64_t columns, int64_t depth) {
  for (; columns > 3 * kLanes; columns -= kPanelWidth) {
    MultiplyTile<Rows, 2>(a, b, c, kPanelWidth, depth);
    b = b.FromColumn(kPanelWidth);
    c = c.At(0, kPanelWidth);
  }
  if (columns <= kLanes) {
    MultiplyTile<Rows, 1>(a, b, c, columns, depth);
  } else if (columns <= kPanelWidth) {
    MultiplyTile<Rows, 2>(a, b, c, columns, depth);
  } else if constexpr (Rows <= 4) {
    MultiplyTile<Rows, 3>(a, b, c, columns, depth);
  } else {
    MultiplyTile<3, 3>(a, b, c, columns, depth);
    MultiplyTile<Rows - 3, 3>(a.At(3, 0), b, c.At(3, 0), columns, depth);
  }
}

NUMAGRAD_AVX2 void PackRows(const Matrix& matrix, int64_t rows, int64_t columns, float* out) {
  constexpr int64_t kRowsAhead = 4;  // Each row is a short run, which the hardware would not prefetch.
  const int64_t whole = columns / kPanelWidth * kPanelWidth;
  const int64_t stride = matrix.row_stride;
  const __m256i low = FirstLanes(columns - whole), high = FirstLanes(columns - whole - kLanes);
  const float* from = matrix.data;
  for (int64_t row = 0; row < rows; ++row, from += stride) {
    float* to = out + row * kPanelWidth;
    for (int64_t column = 0; column < whole; column += kPanelWidth, to += rows * kPanelWidth) {
      __builtin_prefetch(from + column + kRowsAhead * stride);
      _mm256_store_ps(to, _mm256_loadu_ps(from + column));
      _mm256_store_ps(to + kLanes, _mm256_loadu_ps(from + column + kLanes));
    }
    if (whole == columns) continue;
    _mm256_store_ps(to, _mm256_maskload_ps(from + whole, low));
    _mm256_store_ps(to + kLanes, _mm256_maskload_ps(from + whole + kLanes, high));
  }
}

// Four floats from each of eight lines become four rows of a panel.
NUMAGRAD_AVX2_INLINE void TransposeFour(const float* from, int64_t stride, float* to) {
  __m256 pairs[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) pairs[i] = _mm256_loadu2_m128(from + (i + 4) * stride, from + i * stride);
  const __m256 low01 = _mm256_unpacklo_ps(pairs[0], pairs[1]), low23 = _mm256_unpacklo_ps(pairs[2], pairs[3]);
  const __m256 high01 = _mm256_unpackhi_ps(pairs[0], pairs[1]),
               high23 = _mm256_unpackhi_ps(pairs[2], pairs[3]);
  _mm256_store_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
  _mm256_store_ps(to + kPanelWidth, _mm256_shuffle_ps(low01, low23, 0xee));
  _mm256_store_ps(to + 2 * kPanelWidth, _mm256_shuffle_ps(high01, high23, 0x44));
  _mm256_store_ps(to + 3 * kPanelWidth, _mm256_shuffle_ps(high01, high23, 0xee));
}

NUMAGRAD_AVX2 void PackColumns(const Matrix& matrix, int64_t rows, int64_t columns, float* out) {
  const int64_t stride = matrix.column_stride;
  for (int64_t column = 0; column < columns; column += kLanes) {
    const float* from = matrix.data + column * stride;
    float* to = out + column / kPanelWidth * rows * kPanelWidth + column % kPanelWidth;
    int64_t row = 0;
    for (; column + kLanes <= columns && row + 4 <= rows; row += 4) {
      const float* next = from + (kLanes + row % kLineFloats / 2) * stride + row;
      __builtin_prefetch(next);
      __builtin_prefetch(next + stride);
      TransposeFour(from + row, stride, to + row * kPanelWidth);
    }
    for (; row < rows; ++row) {
      for (int64_t i = 0; i < kLanes; ++i)
        to[row * kPanelWidth + i] = column + i < columns ? from[i * stride + row] : 0;
    }
  }
}

}  // namespace

Panels Pack(const Matrix& matrix, int64_t rows, int64_t columns, float* out) {
  (matrix.column_stride == 1 ? PackRows : PackColumns)(matrix, rows, columns, out);
  return {out, kPanelWidth, rows * kPanelWidth};
}

void Multiply(const Matrix& a, const Panels& b, const Result& c, int64_t rows, int64_t columns,
              int64_t depth) {
  static constexpr decltype(&MultiplyStrip<1>) kStrips[] = {MultiplyStrip<1>, MultiplyStrip<2>,
                                                            MultiplyStrip<3>, MultiplyStrip<4>,
                                                            MultiplyStrip<5>, MultiplyStrip<6>};
  for (int64_t row = 0; row < rows;) {
    // Fewer than four rows cannot keep the multipliers busy, so the last two strips share what is left.
    const int64_t left = rows - row;
    const int64_t height =
        left > kStripHeight && left < kStripHeight + 4 ? CeilDiv(left, 2) : std::min(left, kStripHeight);
    kStrips[height - 1](a.At(row, 0), b, c.At(row, 0), columns, depth);
    row += height;
  }
}

}  // namespace numagrad

// NOLINTEND(modernize-avoid-c-arrays)
