#include "engine/ml_engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/data/data_set.h"
#include "engine/layers/registry.h"
#include "engine/net/stopwatch.h"
#include "engine/updater.h"

namespace numagrad {
namespace {

void RequireSomethingToTrainOn(const Graph& graph, const Origin& origin) {
  for (const Node& node : graph.nodes) {
    if (node.type != &kInputLayer) continue;
    throw InputError(Describe(node.spec) +
                     ": nothing fills an Input layer in training. Name the net with a data layer.");
  }
  if (std::none_of(graph.blobs.begin(), graph.blobs.end(),
                   [](const Blob& blob) { return blob.loss_weight != 0; })) {
    throw InputError(origin.ToString() +
                     ": the net has no loss in the TRAIN phase, so there is nothing to train.");
  }
}

double MeanWithLatest(std::vector<double>& recent, double latest, int64_t window) {
  recent.push_back(latest);
  if (std::ssize(recent) > window) recent.erase(recent.begin(), recent.end() - window);
  return std::accumulate(recent.begin(), recent.end(), 0.0) / static_cast<double>(recent.size());
}

}  // namespace

MLEngine::MLEngine(RunSpec run, Teams& teams, const EngineOptions& options, Notices& notices)
    : run_(std::move(run)), teams_(teams) {
  const bool bf16 = run_.solver.precision != Precision::kFp32;
  NetOptions net_options = options.net;
  multiplies_in_bf16_ = net_options.kernels.bf16 &= bf16;

  RunGraphs nets = BuildGraphs(run_, std::nullopt, notices);
  RequireSomethingToTrainOn(nets.graphs[0], run_.train_net.origin);
  RequireMemory(EstimateMemory(nets, &run_.solver, teams.domains(), net_options), teams.topology(),
                run_.train_net.origin);

  const RandomKey key(run_.random_seed);
  model_ = std::make_unique<Model>(std::move(nets.table), teams, bf16, key.Fork(0));
  updater_ = std::make_unique<Updater>(run_.solver, options.solver, *model_, teams);
  updater_->position.test_samples.resize(run_.tests.size());
  for (Graph& graph : nets.graphs) {
    nets_.push_back(std::make_unique<Net>(std::move(graph), *model_, teams, net_options,
                                          key.Fork(1 + nets_.size()), Ranks{}, notices));
  }
}

MLEngine::~MLEngine() = default;

TrainingState& MLEngine::state() { return *updater_; }
const SolverNode& MLEngine::solver() const { return updater_->solver(); }

StepReport MLEngine::Step() {
  RunPosition& position = updater_->position;
  StepReport report{.iteration = iteration(), .samples = samples_per_step()};
  Stopwatch stopwatch;
  PassResult pass = nets_[0]->ForwardBackward(position.train_samples, run_.solver.iter_size,
                                              static_cast<float>(solver().loss_scale()), [](int, int) {});
  pass_seconds_ += stopwatch.Lap();
  if (!std::isfinite(pass.loss)) {
    throw Error(
        fmt::format("The loss is {} at iteration {}: training has diverged, or the data is not finite. "
                    "Try a lower base_lr, a warmup or clip_gradients.",
                    std::isnan(pass.loss) ? "NaN" : "infinite", report.iteration));
  }
  report.update = updater_->Step(pass.loss);
  update_seconds_ += stopwatch.Lap();

  position.train_samples += report.samples;
  report.loss = MeanWithLatest(position.recent_losses, pass.loss, run_.average_loss);
  report.outputs = std::move(pass.outputs);
  return report;
}

TestReport MLEngine::Test(int net) {
  model_->ShareStatistics();
  int64_t& position = updater_->position.test_samples[net];
  const int64_t passes = run_.tests[net].iterations;
  TestReport report{iteration(), net, nets_[1 + net]->Forward(position, passes)};
  position += passes * nets_[1 + net]->stride();
  return report;
}

int64_t MLEngine::train_records() const {
  for (const Node& node : train_net().graph().nodes) {
    if (node.data) return node.data->size();
  }
  return 0;
}

std::vector<PlacedMemory> MLEngine::ListMemory() const {
  std::vector<PlacedMemory> list;
  for (const ShardBuffer& shard : solver().ShardBuffers())
    list.push_back({shard.domain, "shard", shard.bytes});
  model_->ListMemory(list);
  for (const auto& net : nets_) net->ListMemory(list);
  return list;
}

TimeSplit MLEngine::time_split() const {
  TimeSplit split{.update = update_seconds_};
  for (const LayerTiming& layer : train_net().timings()) {
    (layer.type == kDataLayer.name ? split.input : split.forward) += layer.forward;
    split.backward += layer.backward;
  }
  split.exchange = std::max(0.0, pass_seconds_ - split.input - split.forward - split.backward);
  return split;
}

}  // namespace numagrad
