#include "engine/config/layer_types.h"

#include <array>

#include "engine/config/compound_layers.h"
#include "engine/config/data_layers.h"
#include "engine/config/layer_options.h"
#include "solver/prototxt/names.h"

namespace numagrad::config {
namespace {

constexpr int kMany = prototxt::kMaxEntries;

// A layer that reports a figure may leave out its top.
constexpr auto kLayerTypes = std::to_array<LayerType>({
    {"Accuracy", "Accuracy", {2, 2}, {0, 2}, 0, ReadAccuracy},
    {"BatchNorm", "BatchNorm", {1, 1}, {1, 1}, 5, ReadBatchNorm},
    {"Bias", "Bias", {1, 2}, {1, 1}, 1, ReadBias},
    {"Concat", "Concat", {1, kMany}, {1, 1}, 0, ReadConcat},
    {"Convolution", "Convolution", {1, 1}, {1, 1}, 2, ReadConvolution, ExpandFusedRelu},
    {"Data", "Data", {0, 0}, {1, 2}, 0, ReadData},
    {"Dropout", "Dropout", {1, 1}, {1, 1}, 0, ReadDropout},
    {"DummyData", "DummyData", {0, 0}, {1, kMany}, 0, ReadDummyData},
    {"Eltwise", "Eltwise", {2, kMany}, {1, 1}, 0, ReadEltwise},
    {"EuclideanLoss", "EuclideanLoss", {2, 2}, {0, 1}, 0},
    {"Flatten", "Flatten", {1, 1}, {1, 1}, 0, ReadFlatten},
    {"FullyConnected", "InnerProduct", {1, 1}, {1, 1}, 2, ReadInnerProduct, ExpandFusedRelu},
    {"FusedBatchNorm", "BatchNorm", {1, 2}, {1, 1}, 2, nullptr, ExpandFusedBatchNorm},
    {"FusedConvBN", "Convolution", {1, 2}, {1, 1}, 3, nullptr, ExpandFusedConvBN},
    {"HDF5Data", "Data", {0, 0}, {1, kMany}, 0, ReadHdf5Data},
    {"ImageData", "Data", {0, 0}, {1, 2}, 0, ReadImageData},
    {"InnerProduct", "InnerProduct", {1, 1}, {1, 1}, 2, ReadInnerProduct, ExpandFusedRelu},
    {"Input", "Input", {0, 0}, {1, kMany}, 0, ReadInput},
    {"JitterData", "Data", {0, 0}, {1, 2}, 0, ReadJitterData},
    {"LMDBData", "Data", {0, 0}, {1, 2}, 0, ReadLmdbData},
    {"LRN", "LRN", {1, 1}, {1, 1}, 0, ReadLrn},
    {"Pooling", "Pooling", {1, 1}, {1, 1}, 0, ReadPooling},
    {"PReLU", "PReLU", {1, 1}, {1, 1}, 1, ReadPRelu},
    {"ReLU", "ReLU", {1, 1}, {1, 1}, 0, ReadRelu},
    {"Reshape", "Reshape", {1, 1}, {1, 1}, 0, ReadReshape},
    {"Scale", "Scale", {1, 2}, {1, 1}, 2, ReadScale},
    {"Sigmoid", "Sigmoid", {1, 1}, {1, 1}, 0},
    {"SigmoidCrossEntropyLoss", "SigmoidCrossEntropyLoss", {2, 2}, {0, 1}, 0, ReadSigmoidLoss},
    {"Silence", "Silence", {1, kMany}, {0, 0}, 0},
    {"Slice", "Slice", {1, 1}, {1, kMany}, 0, ReadSlice},
    {"Softmax", "Softmax", {1, 1}, {1, 1}, 0, ReadSoftmax},
    {"SoftmaxWithLoss", "SoftmaxWithLoss", {2, 2}, {0, 2}, 0, ReadSoftmaxLoss},
    {"Split", "Split", {1, 1}, {1, kMany}, 0},
    {"TanH", "TanH", {1, 1}, {1, 1}, 0},
});

constexpr auto kLayerTypeNames = [] {
  std::array<std::string_view, kLayerTypes.size()> names;
  for (size_t i = 0; i < names.size(); ++i) names[i] = kLayerTypes[i].name;
  return names;
}();

}  // namespace

const LayerType* FindLayerType(std::string_view name) {
  // The one name of the old `layers` that differs in more than letter case and underscores.
  if (SameName(name, "SOFTMAX_LOSS")) name = "SoftmaxWithLoss";
  const auto index = FindName(name, kLayerTypeNames);
  return index ? &kLayerTypes[*index] : nullptr;
}

std::string UnknownLayerType(std::string_view name) {
  return prototxt::UnknownName("type", name, kLayerTypeNames);
}

}  // namespace numagrad::config
