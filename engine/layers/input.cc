// Input and Data. The net fills their tops, from the caller and from files.
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferInput(const LayerSpec& spec, std::span<const Shape> /*bottoms*/) {
  return {.tops = std::get<InputOptions>(spec.options).shapes};
}

}  // namespace

const LayerType kInputLayer{"Input", {0, 0}, {1, LayerType::kAny}, InferInput, nullptr};
const LayerType kDataLayer{"Data", {0, 0}, {1, LayerType::kAny}, nullptr, nullptr};

}  // namespace numagrad
