#include "engine/kernels/product_kernel.h"

namespace numagrad {

std::unique_ptr<ProductKernel> ChooseKernel(const Product& product, const KernelOptions& options) {
  return MakeOneDnnKernel(product, options.bf16);
}

}  // namespace numagrad
