#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "engine/checkpoint/caffe_file.h"
#include "engine/checkpoint/snapshot_folder.h"
#include "engine/checkpoint/snapshot_format.h"
#include "engine/checkpoint/snapshots.h"
#include "engine/checkpoint/solverstate.h"
#include "engine/checkpoint/weights.h"
#include "engine/data/context.h"

namespace numagrad {
namespace {

namespace fs = std::filesystem;
using checkpoint::SnapshotReader;

bool IsOurFormat(const fs::path& path, const DataFile& file) {
  return path.extension() == checkpoint::kSafetensors || checkpoint::TensorFile::Recognizes(file.Head(16));
}

void CheckWhole(const fs::path& path) {
  DataFile file(path);
  if (IsOurFormat(path, file)) return SnapshotReader(std::move(file)).CheckTensors();
  const fs::path weights = checkpoint::FindLearnedNet(path, checkpoint::IndexSolverState(file));
  InContext(weights, [&] { checkpoint::IndexCaffemodel(DataFile(weights)); });
}

// Caffe's count too, so that a run that it began goes on here.
std::vector<fs::path> NewestFirst(const fs::path& prefix) {
  std::vector<std::pair<int64_t, std::string_view>> found;
  for (const std::string_view extension : {checkpoint::kSafetensors, checkpoint::kSolverstate}) {
    for (const int64_t iteration : checkpoint::ListSnapshots(prefix, extension))
      found.emplace_back(iteration, extension);
  }
  std::stable_sort(found.begin(), found.end(), [](auto& a, auto& b) { return a.first > b.first; });
  std::vector<fs::path> paths;
  paths.reserve(found.size());
  for (const auto& [iteration, extension] : found)
    paths.push_back(checkpoint::SnapshotPath(prefix, iteration, extension));
  return paths;
}

std::optional<fs::path> NewestWhole(const fs::path& prefix, Notices& notices) {
  const std::vector<fs::path> candidates = NewestFirst(prefix);
  if (candidates.empty()) {
    notices.Add(fmt::format("There is no snapshot of {} yet, so training starts afresh.", prefix.string()));
    return std::nullopt;
  }
  for (const fs::path& path : candidates) {
    try {
      CheckWhole(path);
      return path;
    } catch (const checkpoint::LaterFormat& error) {
      throw InputError(fmt::format("{}: {}", path.string(), error.what()));
    } catch (const InputError& error) {
      notices.Add(fmt::format("Passing over a damaged snapshot. {}: {}", path.string(), error.what()));
    }
  }
  throw InputError(
      fmt::format("{}: every snapshot of this prefix is damaged ({} in all), so there is none to resume "
                  "from. To start afresh, move them away or leave out --snapshot.",
                  prefix.string(), candidates.size()));
}

// Data order and dropout come from the seed, so it is part of the state.
void AdoptSeed(const fs::path& path, RunSpec& run, Notices& notices) {
  DataFile file(path);
  if (!IsOurFormat(path, file)) return;
  const uint64_t seed = SnapshotReader(std::move(file)).random_seed();
  if (seed != run.random_seed) {
    notices.Add(fmt::format("{}: the run keeps its random_seed, {}, in place of {}.", path.string(), seed,
                            run.random_seed));
  }
  run.random_seed = run.solver.random_seed = seed;
}

}  // namespace

std::optional<fs::path> FindSnapshot(const std::string& request, RunSpec& run, Notices& notices) {
  if (request.empty() && !run.snapshot.resume) return std::nullopt;
  std::optional<fs::path> path = request;
  if (request.empty() || request == "auto") {
    path = NewestWhole(run.snapshot.prefix, notices);
  } else {
    InContext(request, [&] { CheckWhole(request); });
  }
  if (path) InContext(*path, [&] { AdoptSeed(*path, run, notices); });
  return path;
}

void RestoreSnapshot(const fs::path& file, const RunSpec& run, TrainingState& state, Notices& notices) {
  std::vector<std::string> remarks;
  InContext(file, [&] {
    DataFile data(file);
    if (IsOurFormat(file, data)) {
      remarks = SnapshotReader(std::move(data)).Restore(run, state);
      return;
    }
    const checkpoint::CaffeSolverState saved = checkpoint::IndexSolverState(data);
    checkpoint::RestoreSolverState(data, saved, run, state);
    const fs::path weights = checkpoint::FindLearnedNet(file, saved);
    LoadWeights({&weights, 1}, state, notices);
  });
  notices.Add(fmt::format("Resuming from {} at iteration {}.", file.string(), state.progress().iteration));
  for (const std::string& remark : remarks) notices.Add(fmt::format("{}: {}", file.string(), remark));
}

}  // namespace numagrad
