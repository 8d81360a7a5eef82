#include <fmt/format.h>

#include "engine/layers/product_layer.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferConvolution(const LayerSpec& spec, std::span<const Shape> bottoms) {
  const auto& options = std::get<ConvolutionOptions>(spec.options);
  const Shape& in = bottoms[0];
  if (in.size() != 4) throw InputError(fmt::format("needs a bottom with 4 axes, but it is {}", ToString(in)));
  if (in[1] % options.groups != 0 || options.outputs % options.groups != 0) {
    throw InputError(fmt::format("group {} must divide both its {} input channels and its {} outputs",
                                 options.groups, in[1], options.outputs));
  }
  Shape out = {in[0], options.outputs};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t reach = options.dilation[axis] * (options.kernel[axis] - 1) + 1;
    const int64_t padded = in[2 + axis] + 2 * options.pad[axis];
    if (reach > padded) {
      throw EmptyOutput(fmt::format("its kernel spans {}, but its bottom, {}, spans only {} with padding",
                                    reach, ToString(in), padded));
    }
    out.push_back((padded - reach) / options.stride[axis] + 1);
  }

  const Shape weights = {options.outputs, in[1] / options.groups, options.kernel[0], options.kernel[1]};
  Signature signature{
      .tops = {out}, .params = {{weights, options.weight_filler}}, .backward_reads_bottoms = true};
  if (options.bias) signature.params.push_back({{options.outputs}, options.bias_filler});
  signature.multiply_adds = RoughCount(out) * RoughCount(weights) / static_cast<double>(options.outputs);
  return signature;
}

std::unique_ptr<Layer> MakeConvolution(const LayerSetup& setup) {
  const auto& options = setup.options<ConvolutionOptions>();
  const Shape& in = setup.bottoms[0];
  const Shape& out = setup.tops[0];
  return std::make_unique<ProductLayer>(setup, Product{.samples = in[0],
                                                       .inputs = in[1],
                                                       .outputs = out[1],
                                                       .groups = options.groups,
                                                       .in = {in[2], in[3]},
                                                       .out = {out[2], out[3]},
                                                       .kernel = options.kernel,
                                                       .stride = options.stride,
                                                       .pad = options.pad,
                                                       .dilation = options.dilation});
}

}  // namespace

const LayerType kConvolutionLayer{"Convolution", {1, 1}, {1, 1}, InferConvolution, MakeConvolution};

}  // namespace numagrad
