#pragma once

#include <filesystem>

#include "solver/error.h"

namespace numagrad::checkpoint {

// Readers give only the cause. This puts the file's name in front of it.
template <typename Read>
auto NamingErrors(const std::filesystem::path& file, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
}

}  // namespace numagrad::checkpoint
