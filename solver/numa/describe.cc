#include "solver/numa/describe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace numagrad {

std::string DescribeBytes(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

std::string DescribeCount(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string DescribeIds(std::vector<int> ids) {
  std::sort(ids.begin(), ids.end());
  std::string text;
  for (size_t first = 0; first < ids.size();) {
    size_t last = first;
    while (last + 1 < ids.size() && ids[last + 1] == ids[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", ids[first]);
    if (last > first) text += fmt::format("-{}", ids[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace numagrad
