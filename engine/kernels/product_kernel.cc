#include "engine/kernels/product_kernel.h"

#include "engine/kernels/parallel.h"
#include "solver/simd/isa.h"

namespace numagrad {
namespace {

// The transforms cost in proportion to the channels and the products to their square, and the filters are
// transformed anew in every pass: it pays only with enough channels, and enough pixels.
bool WinogradPays(const Product& p) {
  constexpr int64_t kMinChannels = 16, kMinPixels = 128;
  const bool applies = (p.kernel == Extent{3, 3} || p.kernel == Extent{5, 5}) && p.stride == Extent{1, 1};
  return applies && std::min(p.inputs, p.outputs) >= kMinChannels && p.out_pixels() >= kMinPixels &&
         std::min(p.out[0], p.out[1]) >= 3;
}

}  // namespace

std::unique_ptr<ProductKernel> ChooseKernel(const Product& product, const KernelOptions& options) {
  using Library = KernelOptions::Library;
  // With AVX-512, oneDNN has twice the vector width of our kernels.
  const bool ours = options.library == Library::kAuto ? BestIsa() == Isa::kAvx2
                                                      : options.library != Library::kOneDnn && HasAvx2();
  if (!ours || options.bf16 || product.groups > 1 || product.dilation != Extent{1, 1}) {
    const bool skips_pixels =
        product.taps() == 1 && product.pad == Extent{0, 0} && product.stride != Extent{1, 1};
    return (skips_pixels ? MakeSubsampledKernel : MakeOneDnnKernel)(product, options.bf16);
  }
  const bool saves_products = options.library != Library::kDirect;
  if (product.is_pointwise()) return MakePointwiseKernel(product, saves_products);
  if (saves_products && WinogradPays(product)) return MakeWinogradKernel(product);
  return MakeDirectKernel(product);
}

}  // namespace numagrad
