#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/checkpoint/atomic_file.h"

namespace numagrad::checkpoint {

inline constexpr std::string_view kSafetensors = ".safetensors";
inline constexpr std::string_view kCaffemodel = ".caffemodel";
inline constexpr std::string_view kSolverstate = ".solverstate";

// <prefix>_iter_<iteration><extension>
std::filesystem::path SnapshotPath(const std::filesystem::path& prefix, int64_t iteration,
                                   std::string_view extension);

// The iterations of the files with that extension, in rising order. None if the folder does not exist;
// InputError if it cannot be listed.
std::vector<int64_t> ListSnapshots(const std::filesystem::path& prefix, std::string_view extension);

// The place that a run's snapshots go to, held open so that runs with the same prefix know of each other.
class SnapshotFolder {
 public:
  // Creates the folder, and clears away what killed runs left half written. Throws InputError unless a
  // snapshot can be written there.
  explicit SnapshotFolder(const std::filesystem::path& prefix);
  ~SnapshotFolder();
  SnapshotFolder(const SnapshotFolder&) = delete;
  SnapshotFolder& operator=(const SnapshotFolder&) = delete;

  bool HasOtherWriter() const;

  // Gives synced files their names, in order, durably, and with no other run's renames in between.
  void Commit(std::span<const std::unique_ptr<AtomicFile>> files) const;

 private:
  int descriptor_ = -1;
  int64_t lock_offset_;
};

}  // namespace numagrad::checkpoint
