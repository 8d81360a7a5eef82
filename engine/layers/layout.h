// Activations are channels-last: a blob of shape [N, C, H, W] lies in memory as [N, H, W, C], at any rank.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "engine/config/shape.h"
#include "engine/kernels/gradient.h"

namespace numagrad {

struct Layout {
  explicit Layout(const Shape& shape);

  int64_t rows() const { return samples * pixels; }
  int64_t count() const { return rows() * channels; }
  bool is_caffe_order() const { return channels == 1 || pixels == 1; }

  // Between an element's index in Caffe's order and its place in memory.
  int64_t Offset(int64_t index) const { return Swapped(index, channels, pixels); }
  int64_t Index(int64_t offset) const { return Swapped(offset, pixels, channels); }

  bool SameOrderAs(const Layout& other) const {
    return (is_caffe_order() && other.is_caffe_order()) ||
           (channels == other.channels && pixels == other.pixels);
  }

  int64_t samples, channels, pixels;

 private:
  static int64_t Swapped(int64_t i, int64_t outer, int64_t inner) {
    if (outer == 1 || inner == 1) return i;
    const int64_t within = i % (outer * inner);
    return i - within + within % inner * outer + within / inner;
  }
};

void ToCaffeOrder(const Layout& layout, const float* in, Gradient out);
void FromCaffeOrder(const Layout& layout, const float* in, Gradient out);

// Memory as [outer, size, inner] around one axis.
struct AxisView {
  AxisView(const Shape& shape, int axis);

  int64_t outer, size, inner;
};

// A negative axis counts from the end. Throws InputError.
int CanonicalAxis(int axis, const Shape& shape);

// The product of the dimensions in [first, last).
int64_t Count(const Shape& shape, size_t first, size_t last);

// The element count of a shape that has not passed the limits yet, and may overflow.
double RoughCount(const Shape& shape);

// "64 x 1 x 28 x 28".
std::string ToString(const Shape& shape);

}  // namespace numagrad
