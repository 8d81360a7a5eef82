#include "engine/kernels/multiply.h"

#include <algorithm>
#include <array>

#include "engine/kernels/avx2.h"
#include "engine/kernels/parallel.h"
#include "engine/kernels/store_tile.h"

// Arrays of vectors stand for registers here, and std::array would drop their alignment attribute.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace numagrad {
namespace {

template <int Rows, int Vectors, bool Whole = false>
NUMAGRAD_AVX2_INLINE void MultiplyTile(const Matrix& a, const Panels& b, const Result& c, int64_t columns,
                                       int64_t depth, Lookahead& ahead) {
  constexpr int64_t kStepsAFetch = 32;
  __m256 sums[Rows][Vectors];
#pragma GCC unroll 18
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = _mm256_setzero_ps();
  if (depth >= 2 * kStepsAFetch) {  // A shallower tile would be done before its lines came.
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) __builtin_prefetch(c.data + r * c.row_stride + columns - 1);
  }
  // Two pointers and one stride address all six rows, which leaves registers for the rest.
  const float* upper = a.data;
  const float* b_row = b.data;
  const int64_t a_stride = a.row_stride, a_step = a.column_stride, b_step = b.row_stride,
                next_panel = b.panel_stride;
  for (; depth > 0; depth -= kStepsAFetch) {
    ahead.Fetch();
    const float* lower = upper + 3 * a_stride;
    const float* end = b_row + std::min(depth, kStepsAFetch) * b_step;
    do {
      __m256 right[Vectors];
#pragma GCC unroll 3
      for (int v = 0; v < Vectors; ++v) right[v] = _mm256_loadu_ps(b_row + (v < 2 ? v * kLanes : next_panel));
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        const float* half = r < 3 ? upper : lower;  // Named: under UBSan, GCC 12 misindexes a conditional.
        const __m256 left = _mm256_set1_ps(half[r % 3 * a_stride]);
#pragma GCC unroll 3
        for (int v = 0; v < Vectors; ++v) sums[r][v] = _mm256_fmadd_ps(left, right[v], sums[r][v]);
      }
      upper += a_step;
      lower += a_step;
      b_row += b_step;
    } while (b_row != end);
  }
  StoreTile<Whole>(sums, c, columns);
}

// The last 1 to 24 columns. A lone vector would wait for its own sums, so it joins the last whole panel.
template <int Rows>
[[gnu::noinline]] NUMAGRAD_AVX2 void MultiplyEdge(Matrix a, Panels b, Result c, int64_t columns,
                                                  int64_t depth, Lookahead& ahead) {
  if (columns <= kLanes) {
    MultiplyTile<Rows, 1>(a, b, c, columns, depth, ahead);
  } else if (columns <= kPanelWidth) {
    MultiplyTile<Rows, 2>(a, b, c, columns, depth, ahead);
  } else if constexpr (Rows <= 4) {
    MultiplyTile<Rows, 3>(a, b, c, columns, depth, ahead);
  } else {
    MultiplyEdge<3>(a, b, c, columns, depth, ahead);
    MultiplyEdge<Rows - 3>(a.At(3, 0), b, c.At(3, 0), columns, depth, ahead);
  }
}

// The operands are copies, because vector stores may alias anything that has an address.
template <int Rows>
NUMAGRAD_AVX2 void MultiplyStrips(int64_t strips, Matrix a, Panels b, Result c, int64_t columns,
                                  int64_t depth, Lookahead& ahead) {
  const int64_t rest = columns % kPanelWidth;
  const int64_t whole =
      rest > 0 && rest <= kLanes ? std::max<int64_t>(0, columns - rest - kPanelWidth) : columns - rest;
  for (; strips > 0; --strips, a = a.At(Rows, 0), c = c.At(Rows, 0)) {
    Panels panel = b;
    for (int64_t column = 0; column < whole; column += kPanelWidth, panel.data += b.panel_stride) {
      MultiplyTile<Rows, 2, true>(a, panel, c.At(0, column), kPanelWidth, depth, ahead);
    }
    if (whole < columns) MultiplyEdge<Rows>(a, panel, c.At(0, whole), columns - whole, depth, ahead);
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

void MultiplyWithAvx2(const Matrix& a, const Panels& b, const Result& c, int64_t rows, int64_t columns,
                      int64_t depth, Lookahead& ahead) {
  static constexpr std::array kByHeight = {MultiplyStrips<1>, MultiplyStrips<2>, MultiplyStrips<3>,
                                           MultiplyStrips<4>, MultiplyStrips<5>, MultiplyStrips<6>};
  // Three vectors fill the registers at four rows.
  const bool narrow = columns > kPanelWidth && columns <= 3 * kLanes;
  if (!narrow && rows % kStripHeight == 0)
    return MultiplyStrips<kStripHeight>(rows / kStripHeight, a, b, c, columns, depth, ahead);
  // A strip of few rows cannot keep the multipliers busy, so their heights differ by one at most.
  const int64_t strips = narrow ? CeilDiv(rows, 4) : CeilDiv(rows, kStripHeight);
  const int64_t height = rows / strips, taller = rows % strips, row = taller * (height + 1);
  if (taller > 0) kByHeight[height](taller, a, b, c, columns, depth, ahead);
  kByHeight[height - 1](strips - taller, a.At(row, 0), b, c.At(row, 0), columns, depth, ahead);
}

}  // namespace numagrad

// NOLINTEND(modernize-avoid-c-arrays)
