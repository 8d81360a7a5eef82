#include "solver/prototxt/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace numagrad::prototxt {
namespace {

constexpr size_t kLongestQuote = 100;

// Levenshtein's.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string_view> NearestName(std::string_view typed, Names names) {
  const std::string folded = FoldedName(typed.substr(0, kLongestQuote));
  std::optional<std::string_view> nearest;
  size_t least = std::max<size_t>(2, folded.size() / 2) + 1;
  for (const std::string_view name : names) {
    const size_t distance = EditDistance(folded, FoldedName(name));
    if (distance < least) {
      least = distance;
      nearest = name;
    }
  }
  return nearest;
}

std::string Quoted(std::string_view text) {
  return fmt::format("{:?}{}", text.substr(0, kLongestQuote), text.size() > kLongestQuote ? "..." : "");
}

std::string UnknownName(std::string_view field, std::string_view typed, Names names) {
  const auto nearest = NearestName(typed, names);
  return fmt::format("{} {} is unknown{} Choices: {}.", field, Quoted(typed),
                     nearest ? fmt::format("; did you mean \"{}\"?", *nearest) : ".", fmt::join(names, ", "));
}

}  // namespace numagrad::prototxt
