#pragma once

#include <filesystem>

#include "engine/data/array_file.h"

namespace numagrad {

// Opens a file in MNIST's IDX format. A gzipped one is unpacked: into memory if it is small, else into a
// temporary file. Throws an InputError that names the file.
ArrayFile OpenIdx(const std::filesystem::path& path);

}  // namespace numagrad
