#include "engine/data/record.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "solver/error.h"

namespace numagrad {

std::string SampleShapeText(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

void CheckSampleShape(const Shape& shape) {
  if (shape.size() > kMaxSampleAxes) {
    throw InputError(fmt::format("a sample has {} axes; the limit is {}.", shape.size(), kMaxSampleAxes));
  }
  int64_t values = 1;
  for (const int64_t dim : shape) {
    if (dim <= 0) throw InputError(fmt::format("a sample of shape {} is empty.", SampleShapeText(shape)));
    if (dim > kMaxSampleValues / values) {
      throw InputError(fmt::format("a sample of shape {} is too large; the limit is {} values.",
                                   SampleShapeText(shape), kMaxSampleValues));
    }
    values *= dim;
  }
}

}  // namespace numagrad
