#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/snapshots.h"

namespace numagrad {

// The command line's word on where a run starts.
struct StartRequest {
  std::string weights;   // Files, separated by commas. They take the place of the solver file's.
  std::string snapshot;  // A file, or "auto".
};

// Starts a run from its snapshot or weights, and saves it.
class Checkpointer {
 public:
  // Finds the snapshot, which may change the seed in `run`: so call this before the engine is built.
  Checkpointer(const StartRequest& request, RunSpec& run, Notices& notices);

  // Loads, and checks that snapshots can be written. The arguments must outlive this.
  void Start(const RunSpec& run, TrainingState& state);

  // As SnapshotWriter's. A snapshot that would replace another waits for Commit.
  std::vector<std::filesystem::path> Save();
  std::vector<std::filesystem::path> Commit();
  void Vouch();

 private:
  Notices& notices_;
  std::vector<std::filesystem::path> weights_;
  std::optional<std::filesystem::path> snapshot_;
  const RunSpec* run_ = nullptr;
  TrainingState* state_ = nullptr;
  std::optional<SnapshotWriter> writer_;
};

}  // namespace numagrad
