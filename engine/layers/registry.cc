#include "engine/layers/registry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace numagrad {

std::span<const LayerType* const> LayerTypes() {
  static constexpr std::array kTypes = {
      &kAccuracyLayer,    &kBatchNormLayer,    &kBiasLayer,      &kConcatLayer,  &kConvolutionLayer,
      &kDataLayer,        &kDropoutLayer,      &kDummyDataLayer, &kEltwiseLayer, &kEuclideanLossLayer,
      &kFlattenLayer,     &kInnerProductLayer, &kInputLayer,     &kLrnLayer,     &kPoolingLayer,
      &kPReluLayer,       &kReluLayer,         &kReshapeLayer,   &kScaleLayer,   &kSigmoidLayer,
      &kSigmoidLossLayer, &kSilenceLayer,      &kSliceLayer,     &kSoftmaxLayer, &kSoftmaxLossLayer,
      &kSplitLayer,       &kTanHLayer};
  return kTypes;
}

const LayerType& FindLayerType(std::string_view name) {
  std::vector<std::string_view> names;
  for (const LayerType* type : LayerTypes()) {
    if (type->name == name) return *type;
    names.push_back(type->name);
  }
  throw InputError(fmt::format("type \"{}\" is unknown. Choices: {}", name, fmt::join(names, ", ")));
}

}  // namespace numagrad
