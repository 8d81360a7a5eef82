// One step of SGD, as an operator on a vector.
#include <numagrad.h>

#include <iostream>
#include <vector>

int main() {
  std::vector<float> weights = {1, 2};
  const std::vector<float> gradient = {2, -4};
  const auto size = static_cast<int64_t>(weights.size());
  float* const weight_list[] = {weights.data()};
  const float* const gradient_list[] = {gradient.data()};

  const numagrad_operands operands = {1, &size, weight_list, gradient_list, nullptr, nullptr};
  if (numagrad_op_sgd0_var_update(nullptr, &operands, /*slr0=*/0.25, /*wdsf0=*/1) != NUMAGRAD_OK) {
    std::cerr << numagrad_last_error() << '\n';
    return 1;
  }
  std::cout << weights[0] << ' ' << weights[1] << '\n';
}
