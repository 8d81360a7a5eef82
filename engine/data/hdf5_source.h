#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "engine/data/source.h"

namespace numagrad {

// Opens an HDF5 file, or a list of them, one a line. Each has a data set named after each top, whose first
// axis counts the samples. Throws an InputError that names the file.
std::unique_ptr<Source> OpenHdf5(const std::filesystem::path& path, std::span<const std::string> tops);

}  // namespace numagrad
