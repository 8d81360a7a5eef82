#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/config/shape.h"

namespace numagrad {

namespace onnx {
class Model;
}

struct OnnxAttribute {
  std::string_view name;
  std::variant<int64_t, float, std::vector<int64_t>> value;
};

// A size, or a name for one that is known only at run time.
using OnnxDimension = std::variant<int64_t, std::string>;

// Puts together an ONNX model of float32 values in operator set 13. Values are known by their names.
class OnnxBuilder {
 public:
  explicit OnnxBuilder(const std::string& graph_name);
  ~OnnxBuilder();

  // `name`, with a number added if it is taken.
  std::string Reserve(const std::string& name);

  // Later nodes and constants are named after this.
  void BeginLayer(const std::string& name) {
    layer_ = name;
    unnamed_.clear();
  }

  // Each returns the name of its value.
  std::string Op(std::string_view type, const std::vector<std::string>& inputs,
                 const std::vector<OnnxAttribute>& attributes = {});
  std::string Floats(const Shape& shape, std::span<const float> values);
  std::string Scalar(float value) { return Floats({}, {&value, 1}); }
  std::string Integers(const std::vector<int64_t>& values);

  // Gives a value a reserved name: its own if the last node made it, else a copy's.
  void Name(const std::string& value, const std::string& reserved);

  void AddInput(const std::string& name, const std::vector<OnnxDimension>& shape);
  void AddOutput(const std::string& name, const std::vector<OnnxDimension>& shape);

  std::string Serialize() const;

 private:
  std::unique_ptr<onnx::Model> model_;
  std::set<std::string> names_;
  std::string layer_;
  std::string unnamed_;  // The last node's value, until it is named.
};

}  // namespace numagrad
