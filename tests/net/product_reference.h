#pragma once

#include <vector>

#include "engine/kernels/product_kernel.h"

namespace numagrad::testing {

struct ProductValues {
  std::vector<float> x, w, bias, y;
};

// The definition, in double precision. `given.y` is the output's gradient. Returns the gradients of x and w,
// and the output.
ProductValues ReferenceProduct(const Product& product, const ProductValues& given);

}  // namespace numagrad::testing
