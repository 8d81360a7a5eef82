#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/kernels/parallel.h"
#include "engine/net/graph.h"
#include "engine/net/model.h"
#include "engine/net/net_options.h"
#include "solver/function_ref.h"
#include "solver/numa/teams.h"

namespace numagrad {

class Feed;
class MemoryPlan;

// Seconds, summed over all passes so far. A Data layer's forward time is the wait for its batch.
struct LayerTiming {
  std::string name, type, kernel;
  double forward = 0, backward = 0;
};

struct ReplicaSetup {
  const Graph& graph;
  const Model& model;
  Teams& teams;
  Peers& peers;
  const Ranks& ranks;
  NetOptions options;
  RandomKey key;
  int domain;
  Range slice;     // Of the process's batch.
  int64_t stride;  // From one pass's position to the next.
};

// One domain's copy of a net, for its slice of the batch. Made and run on that domain's root.
class Replica {
 public:
  explicit Replica(const ReplicaSetup& setup);
  ~Replica();

  // Runs the process's batch that starts at sample `position` of the run. Returns this slice's share of the
  // loss.
  double Forward(int64_t position);

  // Writes the parameters' gradients of `loss_scale` times the loss, or adds to them. Tells `finished` of
  // each as soon as this pass is done with it.
  void Backward(float loss_scale, bool accumulate, FunctionRef<void(int param)> finished);

  // This slice of an input or output, channels-last. Empty if the replica has no part in it.
  std::span<float> values(int blob) const { return values_[blob]; }
  Range slice() const { return slice_; }
  std::vector<LayerTiming> timings() const;
  void ListMemory(std::vector<PlacedMemory>& list) const;

 private:
  struct Step {
    const Node* node = nullptr;
    std::unique_ptr<Layer> layer;  // Null if the tops are filled for it, or it has no samples.
    std::unique_ptr<Feed> feed;
    Pass pass;
    std::byte *forward_scratch = nullptr, *backward_scratch = nullptr;
    std::vector<bool> top_written;
    std::vector<bool> param_written;  // By a later layer that shares it.
    std::vector<int> finishes;        // Parameters of which this is the first layer.
    double forward_seconds = 0, backward_seconds = 0;
  };

  Step MakeStep(const Node& node, const ReplicaSetup& setup) const;
  void BindMemory(const MemoryPlan& plan, const ReplicaSetup& setup);
  void OrderSharedGradients(size_t param_count);
  void RunForward(Step& step, int64_t position);
  void SeedTopGradients(const Step& step, float loss_scale) const;
  int64_t BatchOf(const Node& node) const;
  int64_t OwnPosition(const Node& node, int64_t position) const;
  std::string DescribeSample(int label_blob, int64_t position, int64_t sample) const;

  const Graph& graph_;
  int domain_;
  Range slice_;
  std::function<void(int domain, int param)> await_weights_;
  RandomKey data_key_;
  std::vector<Step> steps_;
  std::vector<std::span<float>> values_;
  Buffer arena_;
  std::vector<std::byte> sum_scratch_;
};

}  // namespace numagrad
