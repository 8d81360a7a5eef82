#include "engine/checkpoint/checkpointer.h"

#include "engine/checkpoint/weights.h"
#include "solver/error.h"

namespace numagrad {

Checkpointer::Checkpointer(const StartRequest& request, RunSpec& run, Notices& notices)
    : notices_(notices), weights_(request.weights.empty() ? run.weights : SplitWeightFiles(request.weights)) {
  // With "auto" both make sense: one command line starts a job from weights, and continues it when requeued.
  if (!request.weights.empty() && !request.snapshot.empty() && request.snapshot != "auto") {
    throw InputError("Give --snapshot FILE to resume a run or --weights to start one, but not both.");
  }
  snapshot_ = FindSnapshot(request.snapshot, run, notices);
}

void Checkpointer::Start(const RunSpec& run, TrainingState& state) {
  run_ = &run;
  state_ = &state;
  if (snapshot_) {
    RestoreSnapshot(*snapshot_, run, state, notices_);
  } else {
    LoadWeights(weights_, state, notices_);
  }
  // A run that asks for no snapshots needs no folder, unless a signal asks for one.
  if (run.snapshot.interval > 0 || run.snapshot.after_train) writer_.emplace(run, state, notices_);
}

std::vector<std::filesystem::path> Checkpointer::Save() {
  if (!writer_) writer_.emplace(*run_, *state_, notices_);
  return writer_->Save(SnapshotWriter::Replace::kAtCommit);
}

void Checkpointer::Vouch() {
  if (writer_) writer_->Vouch();
}

std::vector<std::filesystem::path> Checkpointer::Commit() {
  return writer_ ? writer_->Commit() : std::vector<std::filesystem::path>();
}

}  // namespace numagrad
