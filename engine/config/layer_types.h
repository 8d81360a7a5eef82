#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/config/layer_reader.h"

namespace numagrad::config {

// A value of a layer's `type`.
struct LayerType {
  struct Range {
    int least, most;
  };

  std::string_view name;
  std::string_view runs_as;  // LayerSpec::type.
  Range bottoms, tops;
  int most_params;
  LayerOptions (*read)(const LayerReader&);                     // Null for a type without settings.
  void (*expand)(const LayerReader&, std::vector<LayerSpec>&);  // Null for a type that is always one layer.
};

// Null if there is none. Any dialect's spelling will do.
const LayerType* FindLayerType(std::string_view name);

std::string UnknownLayerType(std::string_view name);

}  // namespace numagrad::config
