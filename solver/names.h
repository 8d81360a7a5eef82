#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

namespace numagrad {

// The enumerator at the position of `name`, in any letter case. ASCII only, so that no locale has a say.
template <typename Enum>
std::optional<Enum> FindName(std::span<const std::string_view> names, std::string_view name) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  for (size_t i = 0; i < names.size(); ++i) {
    if (std::equal(name.begin(), name.end(), names[i].begin(), names[i].end(),
                   [&](char a, char b) { return lower(a) == lower(b); })) {
      return static_cast<Enum>(i);
    }
  }
  return std::nullopt;
}

}  // namespace numagrad
