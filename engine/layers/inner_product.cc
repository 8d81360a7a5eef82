#include "engine/layers/product_layer.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferInnerProduct(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const auto& options = std::get<InnerProductOptions>(spec.options);
  const Shape& in = bottoms[0];
  const int axis = CanonicalAxis(options.axis, in);
  const int64_t inputs = Count(in, axis, in.size());
  Shape out(in.begin(), in.begin() + axis);
  out.push_back(options.outputs);

  const Shape weights = options.transpose ? Shape{inputs, options.outputs} : Shape{options.outputs, inputs};
  Signature signature{.tops = {out},
                      .params = {{weights, options.weight_filler}},
                      .multiply_adds = RoughCount(out) * static_cast<double>(inputs),
                      .backward_reads_bottoms = true,
                      .mixes_samples = axis == 0};
  if (options.bias) signature.params.push_back({{options.outputs}, options.bias_filler});
  return signature;
}

Product InnerProductOf(const LayerSetup& setup) {
  const auto& options = setup.options<InnerProductOptions>();
  const Shape& in = setup.bottoms[0];
  const int axis = CanonicalAxis(options.axis, in);
  return {.samples = Count(in, 0, axis),
          .inputs = Count(in, axis, in.size()),
          .outputs = options.outputs,
          .transposed = options.transpose};
}

// Runs the product in Caffe's order. Reordering the activations costs little beside it, and leaves the
// weights as files hold them, whichever layers share them.
class InnerProduct final : public Layer {
 public:
  explicit InnerProduct(const LayerSetup& setup)
      : product_(setup, InnerProductOf(setup)), in_(setup.bottoms[0]), out_(setup.tops[0]) {}

  Workspace workspace() const override {
    Workspace workspace = product_.workspace();
    workspace.saved = CopyBytes(in_) + CopyBytes(out_);
    workspace.backward_scratch += workspace.saved;
    return workspace;
  }

  void Forward(const Pass& pass) override {
    Bind(pass);
    if (!in_.is_caffe_order()) ToCaffeOrder(in_, pass.bottoms[0], {reinterpret_cast<float*>(pass.saved)});
    product_.Forward(inner_);
    if (!out_.is_caffe_order()) FromCaffeOrder(out_, inner_.tops[0], {pass.tops[0]});
  }

  void Backward(const Pass& pass) override {
    Bind(pass);
    const bool reorders_dx = pass.bottom_gradients[0] && !in_.is_caffe_order();
    if (reorders_dx) inner_.bottom_gradients[0] = {Take(inner_.scratch, in_.count())};
    if (!out_.is_caffe_order()) {
      inner_.top_gradients[0] = Take(inner_.scratch, out_.count());
      ToCaffeOrder(out_, pass.top_gradients[0], {inner_.top_gradients[0]});
    }
    product_.Backward(inner_);
    if (reorders_dx) FromCaffeOrder(in_, inner_.bottom_gradients[0].data, pass.bottom_gradients[0]);
  }

  std::string kernel() const override { return product_.kernel(); }

 private:
  static size_t CopyBytes(const Layout& layout) {
    return layout.is_caffe_order() ? 0 : FloatBytes(layout.count());
  }

  void Bind(const Pass& pass) {
    inner_ = pass;
    if (!in_.is_caffe_order()) inner_.bottoms[0] = Take(inner_.saved, in_.count());
    if (!out_.is_caffe_order()) inner_.tops[0] = Take(inner_.saved, out_.count());
  }

  ProductLayer product_;
  Layout in_, out_;
  Pass inner_;
};

}  // namespace

const LayerType kInnerProductLayer{
    "InnerProduct", {1, 1}, {1, 1}, InferInnerProduct, MakeLayer<InnerProduct>};

}  // namespace numagrad
