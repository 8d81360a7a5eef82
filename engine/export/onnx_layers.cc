#include "engine/export/onnx_layers.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/layers/layout.h"

namespace numagrad {
namespace {

std::vector<float> ParamValues(const OnnxLayer& layer, size_t position) {
  std::vector<float> values(Count(layer.node.signature.params[position].shape));
  layer.params.ReadValues(layer.node.params[position], 0, values);
  return values;
}

// A constant. ONNX broadcasts from the last axis, so `trailing` axes of size 1 line it up with earlier ones.
std::string ParamConstant(const OnnxLayer& layer, size_t position, size_t trailing = 0) {
  Shape shape = layer.node.signature.params[position].shape;
  shape.insert(shape.end(), trailing, 1);
  return layer.model.Floats(shape, ParamValues(layer, position));
}

int64_t AxisOf(const OnnxLayer& layer, int axis) { return CanonicalAxis(axis, layer.in[0]); }

std::string SpellIdentity(const OnnxLayer& layer) { return layer.bottoms[0]; }
std::string SpellSigmoid(const OnnxLayer& layer) { return layer.model.Op("Sigmoid", layer.bottoms); }
std::string SpellTanH(const OnnxLayer& layer) { return layer.model.Op("Tanh", layer.bottoms); }

std::string SpellRelu(const OnnxLayer& layer) {
  const float slope = layer.options<ReluOptions>().negative_slope;
  return slope == 0 ? layer.model.Op("Relu", layer.bottoms)
                    : layer.model.Op("LeakyRelu", layer.bottoms, {{"alpha", slope}});
}

std::string SpellPRelu(const OnnxLayer& layer) {
  return layer.model.Op("PRelu", {layer.bottoms[0], ParamConstant(layer, 0, layer.out.size() - 2)});
}

std::string SpellSoftmax(const OnnxLayer& layer) {
  return layer.model.Op("Softmax", layer.bottoms,
                        {{"axis", AxisOf(layer, layer.options<AxisOptions>().axis)}});
}

std::string SpellConcat(const OnnxLayer& layer) {
  return layer.model.Op("Concat", layer.bottoms,
                        {{"axis", AxisOf(layer, layer.options<AxisOptions>().axis)}});
}

std::string SpellConvolution(const OnnxLayer& layer) {
  const auto& o = layer.options<ConvolutionOptions>();
  std::vector<std::string> inputs = {layer.bottoms[layer.top], ParamConstant(layer, 0)};
  if (o.bias) inputs.push_back(ParamConstant(layer, 1));
  return layer.model.Op("Conv", inputs,
                        {{"kernel_shape", Shape{o.kernel[0], o.kernel[1]}},
                         {"strides", Shape{o.stride[0], o.stride[1]}},
                         {"pads", Shape{o.pad[0], o.pad[1], o.pad[0], o.pad[1]}},
                         {"dilations", Shape{o.dilation[0], o.dilation[1]}},
                         {"group", o.groups}});
}

// The one size that grows with the batch is written as -1, which takes what is left.
std::string ReshapeToTop(const OnnxLayer& layer, const std::string& value) {
  Shape sizes = layer.out;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != layer.other_out[axis]) sizes[axis] = -1;
  }
  return layer.model.Op("Reshape", {value, layer.model.Integers(sizes)});
}

std::string SpellReshape(const OnnxLayer& layer) { return ReshapeToTop(layer, layer.bottoms[0]); }

std::string SpellInnerProduct(const OnnxLayer& layer) {
  const auto& options = layer.options<InnerProductOptions>();
  const int64_t axis = AxisOf(layer, options.axis);
  std::vector<std::string> inputs = {layer.bottoms[0], ParamConstant(layer, 0)};
  if (options.bias) inputs.push_back(ParamConstant(layer, 1));
  if (layer.in[0].size() != 2 || axis != 1)
    inputs[0] = layer.model.Op("Flatten", {inputs[0]}, {{"axis", axis}});
  const std::string product =
      layer.model.Op("Gemm", inputs, {{"transB", int64_t{options.transpose ? 0 : 1}}});
  return axis == 1 ? product : ReshapeToTop(layer, product);
}

std::string SpellSlice(const OnnxLayer& layer) {
  const auto& options = layer.options<SliceOptions>();
  const int64_t axis = AxisOf(layer, options.axis);
  OnnxBuilder& model = layer.model;
  const auto top = static_cast<int64_t>(layer.top);
  if (options.points.empty() && layer.out[axis] != layer.other_out[axis]) {  // Equal parts of the batch.
    const std::string size = model.Op("Gather", {model.Op("Shape", layer.bottoms), model.Integers({axis})});
    const std::string part = model.Op("Div", {size, model.Integers({std::ssize(layer.node.tops)})});
    const std::string begin = model.Op("Mul", {part, model.Integers({top})});
    return model.Op("Slice",
                    {layer.bottoms[0], begin, model.Op("Add", {begin, part}), model.Integers({axis})});
  }
  int64_t begin = 0;
  for (int64_t i = 0; i < top; ++i) begin += layer.node.signature.tops[i][axis];
  const int64_t end = layer.top + 1 == layer.node.tops.size() ? INT64_MAX : begin + layer.out[axis];
  return model.Op("Slice",
                  {layer.bottoms[0], model.Integers({begin}), model.Integers({end}), model.Integers({axis})});
}

std::string SpellEltwise(const OnnxLayer& layer) {
  using Operation = EltwiseOptions::Operation;
  const auto& options = layer.options<EltwiseOptions>();
  std::vector<std::string> terms = layer.bottoms;
  for (size_t i = 0; i < options.coefficients.size(); ++i) {
    if (options.coefficients[i] != 1)
      terms[i] = layer.model.Op("Mul", {terms[i], layer.model.Scalar(options.coefficients[i])});
  }
  if (options.operation == Operation::kMax) return layer.model.Op("Max", terms);
  std::string result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    result = layer.model.Op(options.operation == Operation::kSum ? "Add" : "Mul", {result, terms[i]});
  }
  return result;
}

// Scale and Bias.
std::string SpellAffine(const OnnxLayer& layer) {
  OnnxBuilder& model = layer.model;
  const size_t axes = layer.in.size() > 1 ? layer.in[1].size() : layer.node.signature.params[0].shape.size();
  const size_t trailing =
      axes == 0 ? 0 : layer.out.size() - axes - AxisOf(layer, layer.options<ScaleOptions>().axis);
  std::vector<std::string> operands(layer.bottoms.begin() + 1, layer.bottoms.end());
  if (!operands.empty() && trailing > 0) {
    Shape added(trailing);
    std::iota(added.begin(), added.end(), axes);
    operands[0] = model.Op("Unsqueeze", {operands[0], model.Integers(added)});
  }
  for (size_t i = 0; i < layer.node.params.size(); ++i) operands.push_back(ParamConstant(layer, i, trailing));
  const std::string first =
      model.Op(layer.node.spec.type == "Scale" ? "Mul" : "Add", {layer.bottoms[0], operands[0]});
  return operands.size() > 1 ? model.Op("Add", {first, operands[1]}) : first;
}

std::string SpellBatchStatistics(const OnnxLayer& layer, float eps) {
  OnnxBuilder& model = layer.model;
  Shape axes(layer.out.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase(axes, 1);
  const auto mean = [&](const std::string& x) { return model.Op("ReduceMean", {x}, {{"axes", axes}}); };
  const std::string centred = model.Op("Sub", {layer.bottoms[0], mean(layer.bottoms[0])});
  const std::string variance = mean(model.Op("Mul", {centred, centred}));
  return model.Op("Div", {centred, model.Op("Sqrt", {model.Op("Add", {variance, model.Scalar(eps)})})});
}

std::string SpellBatchNorm(const OnnxLayer& layer) {
  const auto& options = layer.options<BatchNormOptions>();
  if (!options.use_global_stats) return SpellBatchStatistics(layer, options.eps);
  // Caffe keeps sums of the means and variances, and the sum of their weights.
  const float weight = ParamValues(layer, 2)[0];
  const Shape& shape = layer.node.signature.params[0].shape;
  std::vector<std::string> inputs = layer.bottoms;
  for (const float value : {1.0f, 0.0f})
    inputs.push_back(layer.model.Floats(shape, std::vector(shape[0], value)));
  for (const size_t position : {0, 1}) {
    std::vector<float> values = ParamValues(layer, position);
    for (float& value : values) value = weight == 0 ? 0 : value / weight;
    inputs.push_back(layer.model.Floats(shape, values));
  }
  return layer.model.Op("BatchNormalization", inputs, {{"epsilon", options.eps}});
}

std::string SpellLrn(const OnnxLayer& layer) {
  const auto& o = layer.options<LrnOptions>();
  OnnxBuilder& model = layer.model;
  const std::string& x = layer.bottoms[0];
  if (!o.within_channel) {
    return model.Op("LRN", {x}, {{"size", o.size}, {"alpha", o.alpha}, {"beta", o.beta}, {"bias", o.k}});
  }
  const std::string mean_square = model.Op("AveragePool", {model.Op("Mul", {x, x})},
                                           {{"kernel_shape", Shape(2, o.size)},
                                            {"pads", Shape(4, o.size / 2)},
                                            {"count_include_pad", int64_t{1}}});
  const std::string base =
      model.Op("Add", {model.Op("Mul", {mean_square, model.Scalar(o.alpha)}), model.Scalar(1)});
  return model.Op("Mul", {x, model.Op("Pow", {base, model.Scalar(-o.beta)})});
}

}  // namespace

OnnxSpelling FindOnnxSpelling(std::string_view layer_type) {
  static constexpr auto kSpellings = std::to_array<std::pair<std::string_view, OnnxSpelling>>({
      {"BatchNorm", SpellBatchNorm},
      {"Bias", SpellAffine},
      {"Concat", SpellConcat},
      {"Convolution", SpellConvolution},
      {"Dropout", SpellIdentity},
      {"Eltwise", SpellEltwise},
      {"Flatten", SpellReshape},
      {"InnerProduct", SpellInnerProduct},
      {"LRN", SpellLrn},
      {"Pooling", SpellPooling},
      {"PReLU", SpellPRelu},
      {"ReLU", SpellRelu},
      {"Reshape", SpellReshape},
      {"Scale", SpellAffine},
      {"Sigmoid", SpellSigmoid},
      {"Slice", SpellSlice},
      {"Softmax", SpellSoftmax},
      {"Split", SpellIdentity},
      {"TanH", SpellTanH},
  });
  for (const auto& [type, spelling] : kSpellings) {
    if (type == layer_type) return spelling;
  }
  return nullptr;
}

}  // namespace numagrad
