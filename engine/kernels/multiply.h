// Matrix products on one thread, with AVX2, for operands that fit its cache.
#pragma once

#include <cstdint>

namespace numagrad {

constexpr int64_t kPanelWidth = 16;
constexpr int64_t kStripHeight = 6;  // 6 x 16 sums fill 12 of the 16 registers.

// One of the strides is 1.
struct Matrix {
  const float* data;
  int64_t row_stride, column_stride;

  Matrix At(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix Transposed() const { return {data, column_stride, row_stride}; }
};

// A matrix in panels of 16 columns. Its rows may be read up to the next multiple of 8 columns.
struct Panels {
  const float* data;
  int64_t row_stride, panel_stride;

  static Panels OfRows(const float* rows, int64_t row_stride) { return {rows, row_stride, kPanelWidth}; }
  Panels FromColumn(int64_t column) const {
    return {data + column / kPanelWidth * panel_stride, row_stride, panel_stride};
  }
};

// Where a product goes, and what is done to it on the way.
struct Result {
  float* data;
  int64_t row_stride;
  bool accumulate = false;
  const float* bias = nullptr;  // One a column.
  bool relu = false;

  Result At(int64_t row, int64_t column) const {
    return {data + row * row_stride + column, row_stride, accumulate,
            bias == nullptr ? nullptr : bias + column, relu};
  }
};

// `out` has room for whole panels.
Panels Pack(const Matrix& matrix, int64_t rows, int64_t columns, float* out);

// c = a * b, where a is rows x depth and b is depth x columns.
void Multiply(const Matrix& a, const Panels& b, const Result& c, int64_t rows, int64_t columns,
              int64_t depth);

}  // namespace numagrad
