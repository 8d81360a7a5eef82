#include "engine/layers/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/kernels/transpose.h"
#include "solver/error.h"

namespace numagrad {

Layout::Layout(const Shape& shape)
    : samples(Count(shape, 0, 1)), channels(Count(shape, 1, 2)), pixels(Count(shape, 2, shape.size())) {}

void ToCaffeOrder(const Layout& layout, const float* in, Gradient out) {
  TransposeEach(layout.samples, layout.channels, layout.pixels, in, out);
}

void FromCaffeOrder(const Layout& layout, const float* in, Gradient out) {
  TransposeEach(layout.samples, layout.pixels, layout.channels, in, out);
}

AxisView::AxisView(const Shape& shape, int axis) : size(shape[axis]) {
  const Layout layout(shape);
  if (axis == 0) {
    outer = 1;
    inner = layout.channels * layout.pixels;
  } else if (axis == 1) {
    outer = layout.rows();
    inner = 1;
  } else {
    outer = layout.samples * Count(shape, 2, axis);
    inner = Count(shape, axis + 1, shape.size()) * layout.channels;
  }
}

int CanonicalAxis(int axis, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) {
    throw InputError(fmt::format("axis {} is out of range for a bottom of shape {}", axis, ToString(shape)));
  }
  return axis < 0 ? axis + rank : axis;
}

int64_t Count(const Shape& shape, size_t first, size_t last) {
  last = std::min(last, shape.size());
  return first < last ? Count(std::span(shape).subspan(first, last - first)) : 1;
}

double RoughCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
}

std::string ToString(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, " x "));
}

}  // namespace numagrad
