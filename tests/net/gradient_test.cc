// Every layer's gradients against central differences.
#include <algorithm>
#include <random>
#include <set>

#include "engine/layers/registry.h"
#include "tests/net/test_net.h"

namespace numagrad::testing {
namespace {

struct GradientCase {
  std::string name, type, options;
  std::vector<Shape> bottoms = {{2, 3, 4, 5}};
  std::string tops = "y";
  Shape labels;  // One more bottom, of whole numbers below 3.
};

const std::string kWeights = R"(weight_filler { type: "gaussian" } bias_filler { type: "gaussian" })";
const Shape kImage = {2, 3, 4, 5};

std::vector<GradientCase> GradientCases() {
  const auto convolution = [](const std::string& options) {
    return "convolution_param { " + options + " " + kWeights + " }";
  };
  const auto inner = [](const std::string& options) {
    return "inner_product_param { " + options + " " + kWeights + " }";
  };
  return {
      {"Convolution", "Convolution", convolution("num_output: 2 kernel_size: 3 pad: 1 stride: 2")},
      {"PointwiseConvolution", "Convolution", convolution("num_output: 4 kernel_size: 1 bias_term: false")},
      {"GroupedDilatedConvolution", "Convolution",
       convolution("num_output: 6 kernel_size: 2 group: 3 dilation: 2")},
      {"InnerProduct", "InnerProduct", inner("num_output: 3")},
      {"TransposedInnerProductOnALaterAxis", "InnerProduct", inner("num_output: 3 axis: 2 transpose: true")},
      {"MaxPooling", "Pooling", "pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 }"},
      {"AveragePooling", "Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }"},
      {"GlobalPooling", "Pooling", "pooling_param { pool: AVE global_pooling: true }"},
      {"ReLU", "ReLU", ""},
      {"ReLUWithANegativeSlope", "ReLU", "relu_param { negative_slope: -0.5 }"},
      {"PReLU", "PReLU", R"(prelu_param { filler { type: "gaussian" } })"},
      {"SharedPReLU", "PReLU", "prelu_param { channel_shared: true }"},
      {"Sigmoid", "Sigmoid", ""},
      {"TanH", "TanH", ""},
      {"LrnAcrossChannels", "LRN", "lrn_param { local_size: 3 k: 2 }"},
      {"LrnWithinChannel", "LRN", "lrn_param { local_size: 3 beta: 0.6 norm_region: WITHIN_CHANNEL }"},
      {"Dropout", "Dropout", "dropout_param { dropout_ratio: 0.4 }"},
      {"BatchNorm", "BatchNorm", ""},
      {"BatchNormOnRunningStatistics", "BatchNorm", "batch_norm_param { use_global_stats: true eps: 0.5 }"},
      {"BatchNormInGroups", "BatchNorm", "batch_norm_param { stats_batch_size: 2 }", {{4, 2, 3, 2}}},
      {"Scale", "Scale", R"(scale_param { bias_term: true filler { type: "gaussian" } })"},
      {"ScaleOverPixels", "Scale", R"(scale_param { axis: 2 num_axes: 2 filler { type: "gaussian" } })"},
      {"ScaleByABottom", "Scale", "scale_param { axis: 0 bias_term: true }", {kImage, {2, 3, 4}}},
      {"Bias", "Bias", "bias_param { axis: 1 num_axes: 2 }"},
      {"BiasByABottom", "Bias", "bias_param { axis: 0 }", {kImage, {2, 3}}},
      {"EltwiseSum", "Eltwise", "eltwise_param { coeff: [2, -1, 0.5] }", {kImage, kImage, kImage}},
      {"EltwiseProduct", "Eltwise", "eltwise_param { operation: PROD }", {{2, 7}, {2, 7}, {2, 7}}},
      {"EltwiseMax", "Eltwise", "eltwise_param { operation: MAX }", {{2, 7}, {2, 7}, {2, 7}}},
      {"ConcatOfChannels", "Concat", "", {kImage, {2, 1, 4, 5}}},
      {"ConcatOfColumns", "Concat", "concat_param { axis: -1 }", {kImage, {2, 3, 4, 2}}},
      {"Slice", "Slice", "slice_param { axis: 2 slice_point: 1 }", {kImage}, "y z"},
      {"Split", "Split", "", {kImage}, "y z"},
      {"Flatten", "Flatten", ""},
      {"Reshape", "Reshape", "reshape_param { shape { dim: [0, 6, -1] } }"},
      {"Softmax", "Softmax", ""},
      {"SoftmaxOverRows", "Softmax", "softmax_param { axis: 2 }"},
      {"SoftmaxLoss", "SoftmaxWithLoss", "loss_weight: 3", {{4, 3}}, "y", {4}},
      {"SoftmaxLossOverPixels",
       "SoftmaxWithLoss",
       "loss_weight: 9 loss_param { ignore_label: 1 }",
       {kImage},
       "y",
       {2, 4, 5}},
      {"SigmoidLoss", "SigmoidCrossEntropyLoss", "loss_param { ignore_label: 2 }", {kImage}, "y", {2, 60}},
      {"EuclideanLoss", "EuclideanLoss", "", {{2, 3, 2}, {2, 2, 3}}},
  };
}

// Adds to the loss a fixed random weighting of a blob's elements.
std::string Probe(const std::string& blob) {
  return LayerText(
      "Scale", blob, blob + "_probe",
      R"(loss_weight: 1 param { lr_mult: 0 } scale_param { axis: 0 num_axes: -1 filler { type: "gaussian" } })");
}

// The bottoms are parameters, added to zeros, so that their gradients can be read like any other.
std::string GradientNet(const GradientCase& test, bool bottoms_have_other_readers) {
  std::string text, bottoms, later;
  for (size_t i = 0; i < test.bottoms.size(); ++i) {
    const std::string name = "x" + std::to_string(i);
    text += InputText(name + "_zeros", test.bottoms[i]) +
            LayerText("Bias", name + "_zeros", name, "bias_param { axis: 0 num_axes: -1 }");
    bottoms += name + " ";
    if (bottoms_have_other_readers) later += Probe(name);
  }
  if (!test.labels.empty()) {
    text += InputText("labels", test.labels);
    bottoms += "labels";
  }
  text += LayerText(test.type, bottoms, test.tops, test.options);
  if (!test.type.ends_with("Loss")) text += Probe("y");
  if (test.tops == "y z") text += Probe("z");
  return text + later;
}

// All values differ from each other, and from zero, by more than the step, so no difference crosses a kink.
void SpreadBottoms(const GradientCase& test, TestNet& net) {
  std::mt19937 random(7);
  int64_t total = 0;
  for (const Shape& shape : test.bottoms) total += Count(shape);
  std::vector<float> grid;
  for (int64_t i = -total / 2; std::ssize(grid) < total; ++i)
    grid.push_back((static_cast<float>(i) + 0.5f) / 32);
  std::shuffle(grid.begin(), grid.end(), random);
  auto next = grid.begin();
  for (size_t i = 0; i < test.bottoms.size(); next += Count(test.bottoms[i++])) {
    net.SetParam("x" + std::to_string(i) + "/0", {next, next + Count(test.bottoms[i])});
  }
  if (test.labels.empty()) return;
  std::vector<float> labels(Count(test.labels));
  for (float& label : labels) label = static_cast<float>(random() % 3);
  net.SetInput("labels", labels);
}

std::vector<float> CentralDifferences(TestNet& net, const std::string& param) {
  constexpr float kStep = 1.0f / 128;
  std::vector<float> values = net.Param(param), slopes;
  for (float& value : values) {
    const float original = value;
    const auto loss_at = [&](float moved) {
      value = moved;
      net.SetParam(param, values);
      return net.Forward();
    };
    slopes.push_back(
        static_cast<float>((loss_at(original + kStep) - loss_at(original - kStep)) / (2 * kStep)));
    value = original;
  }
  net.SetParam(param, values);
  return slopes;
}

class EveryLayer : public ::testing::TestWithParam<GradientCase> {};

TEST_P(EveryLayer, HasTheGradientsThatFiniteDifferencesGive) {
  for (const bool accumulates : {false, true}) {
    TestNet net(GradientNet(GetParam(), accumulates));
    SpreadBottoms(GetParam(), net);
    net.ForwardBackward();  // Twice, so that anything left over from the first would show.
    net.ForwardBackward();
    for (const ParamInfo& param : net.table().params()) {
      if (!param.learns()) continue;
      const std::vector<float> gradient = net.Gradient(param.name);
      // Rounding of 1e-7 in a loss of about 30, over a step of 1/64, is up to 2e-4; curvature adds as much.
      EXPECT_LT(RelativeError(gradient, CentralDifferences(net, param.name)), 1e-3)
          << param.name << " " << accumulates;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryLayer, ::testing::ValuesIn(GradientCases()),
                         [](const auto& test) { return test.param.name; });

TEST(GradientCases, CoverEveryLayerTypeThatHasAGradient) {
  std::set<std::string> covered = {"Data", "DummyData", "Input", "Accuracy", "Silence"};
  for (const GradientCase& test : GradientCases()) covered.insert(test.type);
  for (const LayerType* type : LayerTypes())
    EXPECT_TRUE(covered.contains(std::string(type->name))) << type->name;
}

}  // namespace
}  // namespace numagrad::testing
