#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "solver/function_ref.h"

namespace numagrad {

// Calls `visit` with each line that is not blank, without its surrounding spaces, and its number from 1.
// A BOM, CRLF and CR are dropped. Throws an InputError that names the file, or its line if `visit` throws.
void ForEachListLine(const std::filesystem::path& path, FunctionRef<void(std::string_view, int64_t)> visit);

// A row of a list: a name, which may hold any separator, then numbers.
struct ListRow {
  std::string name;
  std::vector<double> numbers;  // Fewer than asked for if the row does not end in that many.
};

// Takes `count` numbers off the end. Spaces, tabs, commas, semicolons and bars separate, and quotes are
// undone.
ListRow SplitListRow(std::string_view line, size_t count);

// What to put in front of a list's names so that `name` is found: `root` as Caffe joins it or as a folder,
// from the working directory or else from beside the list. `root` itself if none finds it.
std::string FindListPrefix(const std::filesystem::path& list, const std::string& root,
                           const std::string& name);

}  // namespace numagrad
