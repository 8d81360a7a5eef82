#pragma once

#include <filesystem>
#include <memory>

#include "engine/checkpoint/atomic_file.h"
#include "solver/error.h"

namespace numagrad {

// Begins a file that the command line names, and any folder that it needs. Called before the work, so that a
// bad path is bad usage and costs nothing.
inline std::unique_ptr<checkpoint::AtomicFile> BeginOutputFile(const std::filesystem::path& path) {
  std::error_code left_to_the_file;
  if (exists(path, left_to_the_file) && !is_regular_file(path, left_to_the_file)) {
    throw InputError(path.string() + " is not a regular file, so it cannot be the output.");
  }
  create_directories(path.parent_path(), left_to_the_file);
  try {
    return std::make_unique<checkpoint::AtomicFile>(path);
  } catch (const Error& error) {
    throw InputError(error.what());
  }
}

inline void FinishOutputFile(checkpoint::AtomicFile& file) {
  file.Sync();
  file.Commit();
}

}  // namespace numagrad
