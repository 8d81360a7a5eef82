#include <fmt/format.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "engine/checkpoint/caffe_file.h"
#include "engine/checkpoint/caffemodel_writer.h"
#include "engine/checkpoint/snapshot_folder.h"
#include "engine/checkpoint/snapshot_format.h"
#include "engine/checkpoint/snapshots.h"
#include "solver/error.h"

namespace numagrad {

using checkpoint::AtomicFile;
using checkpoint::SnapshotPath;

SnapshotWriter::SnapshotWriter(const RunSpec& run, TrainingState& state, Notices& notices)
    : run_(run),
      state_(state),
      notices_(notices),
      folder_(std::make_unique<checkpoint::SnapshotFolder>(run.snapshot.prefix)) {
  const std::string prefix = run.snapshot.prefix.string();
  const uint64_t bytes = checkpoint::CaffemodelBytes(run.train_net.name, state.table());
  writes_caffemodel_ = bytes <= checkpoint::kMaxCaffeFileBytes;
  if (!writes_caffemodel_) {
    notices.Add(
        fmt::format("The model is too large for a .caffemodel ({} bytes; the format holds 2 GiB), so each "
                    "snapshot is the .safetensors file alone. --weights reads that too.",
                    bytes));
  }

  history_ = checkpoint::ListSnapshots(prefix, checkpoint::kSafetensors);
  const int64_t start = state.progress().iteration;
  if (folder_->HasOtherWriter()) {
    notices.Add(fmt::format(
        "Another run is writing snapshots to {}. Every file stays whole, but at the same iteration "
        "the later one replaces the earlier. Give each run its own snapshot_prefix.",
        prefix));
  } else if (!history_.empty() && history_.back() > start) {
    notices.Add(
        fmt::format("{} has snapshots of an earlier run, up to iteration {}. This run replaces those that it "
                    "reaches; --snapshot auto would continue from the newest whole one.",
                    prefix, history_.back()));
  }
  // Later ones are another run's, or damaged: not ours to delete, nor to count as kept.
  std::erase_if(history_, [&](int64_t iteration) { return iteration > start; });
}

SnapshotWriter::~SnapshotWriter() = default;

std::vector<std::filesystem::path> SnapshotWriter::Save(Replace replace) {
  Commit();
  written_at_ = state_.progress().iteration;
  const auto begin = [&](std::string_view extension) {
    return std::make_unique<AtomicFile>(SnapshotPath(run_.snapshot.prefix, written_at_, extension));
  };
  std::unique_ptr<AtomicFile> snapshot = begin(checkpoint::kSafetensors);
  checkpoint::WriteSnapshot(run_, state_, *snapshot);
  written_.push_back(std::move(snapshot));

  if (writes_caffemodel_) {
    try {
      std::unique_ptr<AtomicFile> model = begin(checkpoint::kCaffemodel);
      checkpoint::WriteCaffemodel(run_.train_net.name, state_, *model);
      // First, so that a snapshot that a resume can find has its .caffemodel.
      written_.insert(written_.begin(), std::move(model));
    } catch (const Error& error) {
      throw Error(fmt::format("{} The run can resume from {}.", error.what(), Commit().front().string()));
    }
  }
  const auto is_taken = [](const std::unique_ptr<AtomicFile>& file) {
    std::error_code unknown;
    return exists(file->path(), unknown);
  };
  if (replace == Replace::kAtCommit && std::any_of(written_.begin(), written_.end(), is_taken)) return {};
  return Commit();
}

std::vector<std::filesystem::path> SnapshotWriter::Commit() {
  if (written_.empty()) return {};
  std::vector<std::filesystem::path> paths;
  for (const auto& file : written_) paths.insert(paths.begin(), file->path());
  folder_->Commit(std::exchange(written_, {}));

  if (run_.snapshot.keep > 0) {
    if (history_.empty() || history_.back() != written_at_) history_.push_back(written_at_);
    Prune(std::max<int64_t>(run_.snapshot.keep, 2));
    unproven_ = true;
  }
  return paths;
}

void SnapshotWriter::Vouch() {
  if (std::exchange(unproven_, false)) Prune(run_.snapshot.keep);
}

void SnapshotWriter::Prune(int64_t keep) {
  // A file of an iteration that both runs have passed may be the other's newest.
  if (folder_->HasOtherWriter()) return;
  while (std::ssize(history_) > keep) {
    for (const std::string_view extension : {checkpoint::kCaffemodel, checkpoint::kSafetensors}) {
      std::error_code error;
      std::filesystem::remove(SnapshotPath(run_.snapshot.prefix, history_.front(), extension), error);
      if (error) notices_.Add(fmt::format("An old snapshot cannot be deleted: {}.", error.message()));
    }
    history_.erase(history_.begin());
  }
}

}  // namespace numagrad
