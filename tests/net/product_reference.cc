#include "tests/net/product_reference.h"

#include <algorithm>

namespace numagrad::testing {

ProductValues ReferenceProduct(const Product& p, const ProductValues& given) {
  std::vector<double> dx(given.x.size()), dw(given.w.size()), y(given.y.size());
  const int64_t inputs = p.inputs / p.groups;
  for (int64_t at = 0; at < std::ssize(y); ++at) {
    const int64_t output = at % p.outputs, pixel = at / p.outputs, line = pixel / p.out[1];
    for (int64_t tap = 0; tap < p.taps(); ++tap) {
      const int64_t row = line % p.out[0] * p.stride[0] - p.pad[0] + tap / p.kernel[1] * p.dilation[0];
      const int64_t column = pixel % p.out[1] * p.stride[1] - p.pad[1] + tap % p.kernel[1] * p.dilation[1];
      if (row < 0 || row >= p.in[0] || column < 0 || column >= p.in[1]) continue;
      const int64_t first = ((line / p.out[0] * p.in[0] + row) * p.in[1] + column) * p.inputs +
                            output / (p.outputs / p.groups) * inputs;
      for (int64_t input = 0; input < inputs; ++input) {
        const int64_t weight =
            p.transposed ? input * p.outputs + output : (output * inputs + input) * p.taps() + tap;
        y[at] += double{given.x[first + input]} * given.w[weight];
        dx[first + input] += double{given.y[at]} * given.w[weight];
        dw[weight] += double{given.y[at]} * given.x[first + input];
      }
    }
    if (p.bias) y[at] += given.bias[output];
    if (p.relu) y[at] = std::max(y[at], 0.0);
  }
  return {.x = {dx.begin(), dx.end()}, .w = {dw.begin(), dw.end()}, .y = {y.begin(), y.end()}};
}

}  // namespace numagrad::testing
