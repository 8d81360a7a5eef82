// Matching a name that a user typed. ASCII only, so that no locale has a say.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace numagrad {

using Names = std::span<const std::string_view>;

// Without letter case and underscores, so INNER_PRODUCT is InnerProduct.
inline std::string FoldedName(std::string_view name) {
  std::string folded;
  for (const char c : name) {
    if (c != '_') folded += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return folded;
}

inline bool SameName(std::string_view a, std::string_view b) { return FoldedName(a) == FoldedName(b); }

// The position of `name`, as a number or as the enumerator there.
template <typename Position = size_t>
std::optional<Position> FindName(std::string_view name, Names names) {
  const std::string folded = FoldedName(name);
  for (size_t i = 0; i < names.size(); ++i) {
    if (FoldedName(names[i]) == folded) return static_cast<Position>(i);
  }
  return std::nullopt;
}

}  // namespace numagrad
