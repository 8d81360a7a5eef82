// Inner products and 1 x 1 convolutions: each pass is one matrix product.
#include "engine/kernels/gemm.h"
#include "engine/kernels/product_kernel.h"

namespace numagrad {
namespace {

class PointwiseKernel final : public ProductKernel {
 public:
  explicit PointwiseKernel(const Product& product)
      : inputs_(product.inputs),
        outputs_(product.outputs),
        transposed_(product.transposed),
        relu_(product.relu),
        forward_(product.out_pixels(), outputs_, inputs_, false),
        input_gradient_(product.out_pixels(), inputs_, outputs_, true),
        weight_gradient_(transposed_ ? inputs_ : outputs_, transposed_ ? outputs_ : inputs_,
                         product.out_pixels(), true) {}

  std::string name() const override { return "gemm"; }
  size_t forward_scratch_bytes() const override { return forward_.scratch_bytes(); }
  size_t backward_scratch_bytes() const override {
    return std::max(input_gradient_.scratch_bytes(), weight_gradient_.scratch_bytes());
  }

  void Forward(const float* x, const float* w, const float* bias, float* y, std::byte* scratch) override {
    forward_.Run(Stored({x, inputs_, 1}), Stored(Weights(w).Transposed()), {y, outputs_, false, bias, relu_},
                 scratch);
  }

  void InputGradient(const float* dy, const float* w, Gradient dx, std::byte* scratch) override {
    input_gradient_.Run(Stored({dy, outputs_, 1}), Stored(Weights(w)), {dx.data, inputs_, dx.accumulate},
                        scratch);
  }

  void WeightGradient(const float* x, const float* dy, Gradient dw, std::byte* scratch) override {
    Matrix left = {dy, outputs_, 1}, right = {x, inputs_, 1};
    if (transposed_) std::swap(left, right);
    weight_gradient_.Run(Stored(left.Transposed()), Stored(right), {dw.data, right.row_stride, dw.accumulate},
                         scratch);
  }

 private:
  // As [outputs, inputs].
  Matrix Weights(const float* w) const {
    return transposed_ ? Matrix{w, 1, outputs_} : Matrix{w, inputs_, 1};
  }

  int64_t inputs_, outputs_;
  bool transposed_, relu_;
  Gemm forward_, input_gradient_, weight_gradient_;
};

}  // namespace

std::unique_ptr<ProductKernel> MakePointwiseKernel(const Product& product) {
  return std::make_unique<PointwiseKernel>(product);
}

}  // namespace numagrad
