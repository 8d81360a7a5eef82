// Matching what a user typed against the names that are valid.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace numagrad::prototxt {

using Names = std::span<const std::string_view>;

// Ignores ASCII letter case and underscores, so INNER_PRODUCT is InnerProduct.
bool SameName(std::string_view a, std::string_view b);
std::optional<size_t> FindName(std::string_view name, Names names);

// The name that `typed` is probably a slip for, if one is close enough.
std::optional<std::string_view> NearestName(std::string_view typed, Names names);

// In quotes, with control characters escaped and a long text cut short, for a message.
std::string Quoted(std::string_view text);

// `lr_policy "mutlistep" is unknown; did you mean "multistep"? Choices: fixed, step, ...`
std::string UnknownName(std::string_view field, std::string_view typed, Names names);

}  // namespace numagrad::prototxt
