#pragma once

#include <span>
#include <string_view>

#include "engine/layers/layer.h"

namespace numagrad {

extern const LayerType kAccuracyLayer, kBatchNormLayer, kBiasLayer, kConcatLayer, kConvolutionLayer,
    kDataLayer, kDropoutLayer, kDummyDataLayer, kEltwiseLayer, kEuclideanLossLayer, kFlattenLayer,
    kInnerProductLayer, kInputLayer, kLrnLayer, kPoolingLayer, kPReluLayer, kReluLayer, kReshapeLayer,
    kScaleLayer, kSigmoidLayer, kSigmoidLossLayer, kSilenceLayer, kSliceLayer, kSoftmaxLayer,
    kSoftmaxLossLayer, kSplitLayer, kTanHLayer;

std::span<const LayerType* const> LayerTypes();

// Throws InputError, with the known names.
const LayerType& FindLayerType(std::string_view name);

}  // namespace numagrad
