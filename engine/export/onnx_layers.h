#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/export/onnx_builder.h"
#include "engine/net/graph.h"

namespace numagrad {

// One top of a layer, to be spelled in ONNX's operators.
struct OnnxLayer {
  OnnxBuilder& model;
  const Node& node;
  ParamAccess& params;
  size_t top;
  std::vector<std::string> bottoms;  // Their values' names.
  std::vector<Shape> in;             // Their shapes.
  Shape out;
  Shape other_out;  // At another batch size: where it differs from `out`, a size is not to be written down.

  template <typename Options>
  const Options& options() const {
    return std::get<Options>(node.spec.options);
  }
};

// Adds the nodes for a top, and returns the name of its value.
using OnnxSpelling = std::string (*)(const OnnxLayer&);

// Null if layers of that type cannot be exported.
OnnxSpelling FindOnnxSpelling(std::string_view layer_type);

std::string SpellPooling(const OnnxLayer& layer);

}  // namespace numagrad
