// The settings of each layer type that computes something.
#pragma once

#include "engine/config/layer_reader.h"

namespace numagrad::config {

// What Convolution shares with GxM's FusedConvBN, which has other names for the stride and the padding.
ConvolutionOptions ReadConvolutionGeometry(const LayerReader& in, const Message& block,
                                           const std::string& stride, const std::string& pad,
                                           const proto::FillerParameter& filler);

LayerOptions ReadAccuracy(const LayerReader& in);
LayerOptions ReadBatchNorm(const LayerReader& in);
LayerOptions ReadBias(const LayerReader& in);
LayerOptions ReadConcat(const LayerReader& in);
LayerOptions ReadConvolution(const LayerReader& in);
LayerOptions ReadDropout(const LayerReader& in);
LayerOptions ReadEltwise(const LayerReader& in);
LayerOptions ReadFlatten(const LayerReader& in);
LayerOptions ReadInnerProduct(const LayerReader& in);
LayerOptions ReadLrn(const LayerReader& in);
LayerOptions ReadPooling(const LayerReader& in);
LayerOptions ReadPRelu(const LayerReader& in);
LayerOptions ReadRelu(const LayerReader& in);
LayerOptions ReadReshape(const LayerReader& in);
LayerOptions ReadScale(const LayerReader& in);
LayerOptions ReadSigmoidLoss(const LayerReader& in);
LayerOptions ReadSlice(const LayerReader& in);
LayerOptions ReadSoftmax(const LayerReader& in);
LayerOptions ReadSoftmaxLoss(const LayerReader& in);

const proto::InnerProductParameter& InnerProductBlock(const proto::LayerParameter& layer);

}  // namespace numagrad::config
