#include "engine/kernels/transpose.h"

#include "engine/kernels/parallel.h"

namespace numagrad {

void TransposeEach(int64_t count, int64_t rows, int64_t columns, const float* in, Gradient out) {
  ParallelFor(count * rows, columns, [=](int64_t begin, int64_t end) {
    int64_t matrix = begin / rows, row = begin % rows;
    for (int64_t line = begin; line < end; ++line) {
      const float* column = in + matrix * rows * columns + row;
      (out + line * columns).Write(0, columns, [=](int64_t i) { return column[i * rows]; });
      if (++row == rows) {
        row = 0;
        ++matrix;
      }
    }
  });
}

}  // namespace numagrad
