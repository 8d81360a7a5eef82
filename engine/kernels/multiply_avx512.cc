#include <algorithm>
#include <array>

#include "engine/kernels/avx512.h"
#include "engine/kernels/multiply.h"
#include "engine/kernels/parallel.h"

// Arrays of vectors stand for registers here, and std::array would drop their alignment attribute.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace numagrad {
namespace {

// A row of a panel is one vector. A tile's sums take up to 24 of the 32 registers.
constexpr int kMaxPanels = 4, kMaxRows = 12;
constexpr int MostRows(int panels) { return std::min(kMaxRows, 24 / panels); }

// `last` has the lanes of the last vector.
template <int Rows, int Vectors>
NUMAGRAD_AVX512_INLINE void StoreWideTile(__m512 (&sums)[Rows][Vectors], const Result& c, __mmask16 last) {
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    const __mmask16 mask = v + 1 < Vectors ? FirstWideLanes(kWideLanes) : last;
    if (c.accumulate) {
#pragma GCC unroll 12
      for (int r = 0; r < Rows; ++r) sums[r][v] += _mm512_maskz_loadu_ps(mask, c.At(r, v * kWideLanes).data);
    }
    if (c.bias != nullptr) {
      const __m512 bias = _mm512_maskz_loadu_ps(mask, c.bias + v * kWideLanes);
#pragma GCC unroll 12
      for (int r = 0; r < Rows; ++r) sums[r][v] += bias;
    }
    if (c.relu) {  // With the sum second, a NaN stays one.
#pragma GCC unroll 12
      for (int r = 0; r < Rows; ++r) sums[r][v] = _mm512_maskz_max_ps(mask, _mm512_setzero_ps(), sums[r][v]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int r = i / Vectors, v = i % Vectors;
    _mm512_mask_storeu_ps(c.At(r, v * kWideLanes).data, v + 1 < Vectors ? FirstWideLanes(kWideLanes) : last,
                          sums[r][v]);
  }
}

template <int Rows, int Vectors>
NUMAGRAD_AVX512_INLINE void MultiplyWideTile(const Matrix& a, const Panels& b, const Result& c,
                                             __mmask16 last, int64_t depth, Lookahead& ahead) {
  constexpr int64_t kStepsAFetch = 8;
  constexpr int kThirds = CeilDiv(Rows, 3);
  __m512 sums[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = _mm512_setzero_ps();
  if (depth >= 32) {  // A shallower tile would be done before its lines came.
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i)
      __builtin_prefetch(c.At(i / Vectors, i % Vectors * kWideLanes).data);
  }
  // A pointer and the stride address three rows, which leaves registers for the rest.
  const float* thirds[kThirds];
#pragma GCC unroll 4
  for (int i = 0; i < kThirds; ++i) thirds[i] = a.At(int64_t{3} * i, 0).data;
  for (const float* b_row = b.data; depth > 0; depth -= kStepsAFetch) {
    ahead.Fetch();
    const float* end = b_row + std::min(depth, kStepsAFetch) * b.row_stride;
    do {
      __m512 right[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const float* from = b_row + v * b.panel_stride;
        right[v] = v + 1 < Vectors ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps(last, from);
      }
#pragma GCC unroll 12
      for (int r = 0; r < Rows; ++r) {
        const __m512 left = _mm512_set1_ps(thirds[r / 3][r % 3 * a.row_stride]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[r][v] = _mm512_fmadd_ps(left, right[v], sums[r][v]);
      }
#pragma GCC unroll 4
      for (int i = 0; i < kThirds; ++i) {
        thirds[i] += a.column_stride;
        asm("" : "+r"(thirds[i]));  // Or GCC keeps an address for every row, on the stack.
      }
      b_row += b.row_stride;
    } while (b_row != end);
  }
  StoreWideTile(sums, c, last);
}

// Strips of `Rows` from the first row on, while they are needed to leave strips of one fewer for the rest. A
// low strip cannot keep the multipliers busy, so their heights differ by one at most.
template <int Vectors, int Rows = MostRows(Vectors)>
NUMAGRAD_AVX512 void MultiplyWideStrips(const Matrix& left, const Panels& right, const Result& result,
                                        Range rows, int64_t strips, Range columns, int64_t depth,
                                        Lookahead& ahead) {
  // Copies, because vector stores may alias anything that has an address.
  const Matrix a = left;
  const Panels b = right;
  const Result c = result;
  constexpr int64_t kWidth = Vectors * kPanelWidth;
  for (; rows.size() > strips * (Rows - 1); --strips, rows.begin += Rows) {
    for (int64_t column = columns.begin; column < columns.end; column += kWidth) {
      const __mmask16 last = FirstWideLanes(std::min(kWidth, columns.end - column) - (kWidth - kWideLanes));
      MultiplyWideTile<Rows, Vectors>(a.At(rows.begin, 0), b.FromColumn(column), c.At(rows.begin, column),
                                      last, depth, ahead);
    }
  }
  if constexpr (Rows > 1) {
    if (strips > 0)
      MultiplyWideStrips<Vectors, Rows - 1>(left, right, result, rows, strips, columns, depth, ahead);
  }
}

template <int Vectors>
void MultiplyPanels(const Matrix& a, const Panels& b, const Result& c, int64_t rows, Range columns,
                    int64_t depth, Lookahead& ahead) {
  MultiplyWideStrips<Vectors>(a, b, c, {0, rows}, CeilDiv(rows, MostRows(Vectors)), columns, depth, ahead);
}

}  // namespace

void MultiplyWithAvx512(const Matrix& a, const Panels& b, const Result& c, int64_t rows, int64_t columns,
                        int64_t depth, Lookahead& ahead) {
  static constexpr std::array kByWidth = {MultiplyPanels<1>, MultiplyPanels<2>, MultiplyPanels<3>};
  const int64_t rest = CeilDiv(columns, kPanelWidth) % kMaxPanels;
  const int64_t wide = std::min(columns, RoundUp(columns, kPanelWidth) - rest * kPanelWidth);
  if (wide > 0) MultiplyPanels<kMaxPanels>(a, b, c, rows, {0, wide}, depth, ahead);
  if (rest > 0) kByWidth[rest - 1](a, b, c, rows, {wide, columns}, depth, ahead);
}

}  // namespace numagrad

// NOLINTEND(modernize-avoid-c-arrays)
