#include "engine/net/replica.h"

#include <fmt/format.h>

#include "engine/data/feed.h"
#include "engine/layers/elementwise.h"
#include "engine/net/memory_plan.h"
#include "engine/net/stopwatch.h"

namespace numagrad {
namespace {

// Cores set aside for input get a thread each. Otherwise input shares the team's, and sleeps when ahead.
int InputThreads(const Domain& domain) {
  return static_cast<int>(domain.input_cpus == domain.cpus ? CeilDiv(domain.threads, 2)
                                                           : domain.input_cpus.size());
}

}  // namespace

// All Data layers share a key, so that samples and labels from two shuffled sources stay paired.
Replica::Replica(const ReplicaSetup& setup)
    : graph_(setup.graph),
      domain_(setup.domain),
      slice_(setup.slice),
      await_weights_(setup.ranks.await_weights),
      data_key_(setup.key.Fork(0)),
      values_(graph_.blobs.size()),
      sum_scratch_(SumScratchBytes()) {
  std::vector<Workspace> workspaces;
  for (const Node& node : graph_.nodes) {
    steps_.push_back(MakeStep(node, setup));
    workspaces.push_back(steps_.back().layer ? steps_.back().layer->workspace() : Workspace{});
  }
  const MemoryPlan plan(graph_, slice_.size(), workspaces, setup.options.reuse_memory);
  arena_ = setup.teams.Allocate(setup.domain, plan.bytes());
  BindMemory(plan, setup);
  OrderSharedGradients(setup.model.table().params().size());
}

Replica::~Replica() = default;

Replica::Step Replica::MakeStep(const Node& node, const ReplicaSetup& setup) const {
  Step step{.node = &node};
  const auto local_shapes = [&](const std::vector<int>& blobs) {
    std::vector<Shape> shapes;
    shapes.reserve(blobs.size());
    for (const int blob : blobs) shapes.push_back(LocalShape(graph_, blob, slice_.size()));
    return shapes;
  };
  if (node.data) {
    step.feed =
        std::make_unique<Feed>(*node.data, setup.teams,
                               FeedOptions{.key = data_key_,
                                           .count = local_shapes(node.tops)[0][0],
                                           .stride = OwnPosition(node, setup.stride),
                                           .domain = setup.domain,
                                           .threads = InputThreads(setup.teams.plan()[setup.domain]),
                                           .bind_thread = [&teams = setup.teams, domain = setup.domain] {
                                             teams.BindHelperThread(domain);
                                           }});
  }
  if (node.type->make == nullptr || (slice_.size() == 0 && !node.signature.meets_peers)) return step;

  LayerSetup layer{.spec = node.spec,
                   .phase = graph_.phase,
                   .fusion = node.fusion,
                   .bottoms = local_shapes(node.bottoms),
                   .tops = local_shapes(node.tops),
                   .bottom_gradients = node.bottom_gradients,
                   .param_gradients = node.param_gradients,
                   .batch = BatchOf(node),
                   .first_sample = slice_.begin,
                   .key = setup.key.Fork(1 + node.index),
                   .kernels = setup.options.kernels,
                   .peers = setup.peers};
  for (const ParamShape& param : node.signature.params) layer.params.push_back(param.shape);
  try {
    step.layer = node.type->make(layer);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}.", Describe(node.spec), error.what()));
  }
  return step;
}

void Replica::BindMemory(const MemoryPlan& plan, const ReplicaSetup& setup) {
  const auto floats = [&](int block) { return reinterpret_cast<float*>(plan.Address(arena_.data(), block)); };
  for (size_t index = 0; index < steps_.size(); ++index) {
    Step& step = steps_[index];
    const Node& node = *step.node;
    const MemoryPlan::NodeBlocks& blocks = plan.node(index);
    Pass& pass = step.pass;
    for (const int top : node.tops) {
      pass.tops.push_back(floats(plan.value(top)));
      pass.top_gradients.push_back(floats(plan.gradient(top)));
      const bool absent = pass.tops.back() == nullptr || (graph_.blobs[top].partial && !step.layer);
      if (!absent)
        values_[top] = {pass.tops.back(), static_cast<size_t>(Count(LocalShape(graph_, top, slice_.size())))};
    }
    pass.bottoms.resize(node.bottoms.size());
    for (size_t i = 0; i < node.bottoms.size(); ++i) {
      pass.bottom_gradients.push_back(
          node.bottom_gradients[i]
              ? Gradient{floats(plan.gradient(node.bottoms[i])), blocks.bottom_accumulates[i]}
              : Gradient{});
    }
    for (size_t i = 0; i < node.params.size(); ++i) {
      pass.params.push_back(setup.model.values(setup.domain, node.params[i]));
      pass.param_gradients.push_back(
          {node.param_gradients[i] ? setup.model.gradient(setup.domain, node.params[i]) : nullptr});
    }
    pass.saved = plan.Address(arena_.data(), blocks.saved);
    step.forward_scratch = plan.Address(arena_.data(), blocks.forward_scratch);
    step.backward_scratch = plan.Address(arena_.data(), blocks.backward_scratch);
    step.top_written = blocks.top_written;
  }
}

void Replica::OrderSharedGradients(size_t param_count) {
  std::vector<Step*> last_writer(param_count);
  std::vector<bool> written(param_count);
  for (size_t index = steps_.size(); index-- > 0;) {
    Step& step = steps_[index];
    for (size_t i = 0; i < step.node->params.size(); ++i) {
      const int param = step.node->params[i];
      step.param_written.push_back(written[param]);
      if (!step.node->param_gradients[i]) continue;
      last_writer[param] = &step;
      if (step.layer) written[param] = true;
    }
  }
  for (size_t param = 0; param < param_count; ++param) {
    if (last_writer[param] != nullptr) last_writer[param]->finishes.push_back(static_cast<int>(param));
  }
}

double Replica::Forward(int64_t position) {
  double loss = 0;
  Stopwatch stopwatch;
  for (Step& step : steps_) {
    RunForward(step, position);
    for (const int top : step.node->tops) {
      const std::span<const float> values = values_[top];
      const float weight = graph_.blobs[top].loss_weight;
      if (weight == 0 || values.empty()) continue;
      const auto count = static_cast<int64_t>(values.size());
      loss += weight * (count == 1 ? values[0]
                                   : Sum(count, sum_scratch_.data(), [&](int64_t i) { return values[i]; }));
    }
    step.forward_seconds += stopwatch.Lap();
  }
  return loss;
}

void Replica::RunForward(Step& step, int64_t position) {
  const Node& node = *step.node;
  if (step.feed) {
    const std::span<float* const> tops = step.feed->Fetch(OwnPosition(node, position) + slice_.begin);
    for (size_t i = 0; i < tops.size(); ++i) {
      values_[node.tops[i]] = {tops[i],
                               static_cast<size_t>(Count(LocalShape(graph_, node.tops[i], slice_.size())))};
    }
  }
  if (!step.layer) return;
  if (await_weights_) {
    for (const int param : node.params) await_weights_(domain_, param);
  }
  for (size_t i = 0; i < node.bottoms.size(); ++i) step.pass.bottoms[i] = values_[node.bottoms[i]].data();
  step.pass.scratch = step.forward_scratch;
  step.pass.position = OwnPosition(node, position);
  try {
    step.layer->Forward(step.pass);
  } catch (const BadLabel& error) {
    throw InputError(fmt::format("{}: {}. It is in {}.", Describe(node.spec), error.what(),
                                 DescribeSample(node.bottoms[1], position, error.sample)));
  }
}

void Replica::Backward(float loss_scale, bool accumulate, FunctionRef<void(int)> finished) {
  Stopwatch stopwatch;
  for (size_t index = steps_.size(); index-- > 0;) {
    Step& step = steps_[index];
    if (!step.node->runs_backward) continue;
    if (step.layer) {
      SeedTopGradients(step, loss_scale);
      for (size_t i = 0; i < step.param_written.size(); ++i) {
        step.pass.param_gradients[i].accumulate = accumulate || step.param_written[i];
      }
      step.pass.scratch = step.backward_scratch;
      step.layer->Backward(step.pass);
    }
    for (const int param : step.finishes) finished(param);
    step.backward_seconds += stopwatch.Lap();
  }
}

void Replica::SeedTopGradients(const Step& step, float loss_scale) const {
  for (size_t i = 0; i < step.top_written.size(); ++i) {
    const int top = step.node->tops[i];
    const float seed = graph_.blobs[top].loss_weight * loss_scale;
    if (seed == 0 && step.top_written[i]) continue;
    Map({step.pass.top_gradients[i], step.top_written[i]}, static_cast<int64_t>(values_[top].size()),
        [seed](int64_t) { return seed; });
  }
}

int64_t Replica::BatchOf(const Node& node) const {
  const Shape& first = graph_.blobs[node.bottoms.empty() ? node.tops[0] : node.bottoms[0]].shape;
  return first.empty() ? 1 : first[0];
}

// A layer with another batch size than the net's moves through its records or random numbers at its own pace.
int64_t Replica::OwnPosition(const Node& node, int64_t position) const {
  const int64_t batch = BatchOf(node);
  return position / graph_.batch * batch + position % graph_.batch * batch / graph_.batch;
}

std::string Replica::DescribeSample(int label_blob, int64_t position, int64_t sample) const {
  for (size_t index = steps_.size(); index-- > 0;) {
    const Node& node = *steps_[index].node;
    if (std::find(node.tops.begin(), node.tops.end(), label_blob) == node.tops.end()) continue;
    if (node.data)
      return node.data->Describe(
          node.data->RecordAt(OwnPosition(node, position) + slice_.begin + sample, data_key_));
    if (!node.bottoms.empty()) label_blob = node.bottoms[0];
  }
  return fmt::format("sample {} of the batch", slice_.begin + sample);
}

void Replica::ListMemory(std::vector<PlacedMemory>& list) const {
  list.push_back({domain_, "activations", {arena_.data(), arena_.size()}});
  for (const Step& step : steps_) {
    if (!step.feed) continue;
    for (const Buffer* batch : step.feed->buffers())
      list.push_back({domain_, "input batches", {batch->data(), batch->size()}});
  }
}

std::vector<LayerTiming> Replica::timings() const {
  std::vector<LayerTiming> timings;
  timings.reserve(steps_.size());
  for (const Step& step : steps_) {
    timings.push_back({step.node->spec.name, step.node->spec.type, step.layer ? step.layer->kernel() : "",
                       step.forward_seconds, step.backward_seconds});
  }
  return timings;
}

}  // namespace numagrad
