// A layer type has two halves: `infer` works on shapes alone and allocates nothing, and `make` builds the
// code that runs on one replica. Activations are fp32 and channels-last (layout.h); parameters are in
// Caffe's order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/net_spec.h"
#include "engine/kernels/gradient.h"
#include "engine/kernels/kernel_options.h"
#include "solver/error.h"
#include "solver/random.h"

namespace numagrad {

struct ParamShape {
  Shape shape;
  Filler filler;
  bool statistic = false;  // Kept up by the layer, not learned.
};

// What a layer makes of its bottoms' shapes, for the whole batch.
struct Signature {
  std::vector<Shape> tops;
  std::vector<ParamShape> params;
  double multiply_adds = 0;

  // Whatever the backward pass does not read is free for other layers after the forward pass.
  bool backward_reads_bottoms = false;
  bool backward_reads_tops = false;
  size_t differentiable_bottoms = std::numeric_limits<size_t>::max();  // The rest are labels.

  bool mixes_samples = false;  // The batch cannot be divided among replicas.
  bool reduces_batch = false;  // Each replica's tops are terms of a sum.
  bool meets_peers = false;    // Runs even on a replica with no samples.
};

// Thrown by `infer` when a window is larger than its input.
class EmptyOutput : public InputError {
 public:
  using InputError::InputError;
};

// Thrown by a forward pass. The net knows which record the sample came from.
class BadLabel : public InputError {
 public:
  BadLabel(const std::string& what, int64_t local_sample) : InputError(what), sample(local_sample) {}
  int64_t sample;
};

// The other replicas of a net. All of them make the same calls in the same order.
class Peers {
 public:
  virtual ~Peers() = default;

  // Replaces each value by its sum over the replicas that share batch statistics.
  virtual void SumStatistics(std::span<double> values) = 0;

  // Replaces counts of labels by what this process's losses should be divided by: its share of the total.
  virtual void SumCounts(std::span<double> counts) = 0;
};

// The layers that were folded into this one, in the order in which they apply.
struct Fusion {
  bool scale = false;     // A factor a channel, as the next parameter.
  bool shift = false;     // And a term a channel.
  bool residual = false;  // One more bottom is added.
  bool relu = false;
};

// One replica's view of a layer. References last only while the layer is made, except `peers`.
struct LayerSetup {
  const LayerSpec& spec;
  Phase phase;
  Fusion fusion;
  std::vector<Shape> bottoms, tops, params;  // The first dimension of a blob is this replica's slice.
  std::vector<bool> bottom_gradients, param_gradients;  // Which are wanted. None: no backward pass.
  int64_t batch;                                        // Of the whole process.
  int64_t first_sample;                                 // Of the slice, within that batch.
  RandomKey key;
  KernelOptions kernels;
  Peers& peers;

  template <typename Options>
  const Options& options() const {
    return std::get<Options>(spec.options);
  }
};

// The memory of one call. The tops' gradients are the layer's to overwrite.
struct Pass {
  std::vector<const float*> bottoms;
  std::vector<float*> tops, params, top_gradients;
  std::vector<Gradient> bottom_gradients, param_gradients;
  std::byte* saved = nullptr;    // Kept from the forward pass to the backward pass.
  std::byte* scratch = nullptr;  // For this call alone.
  int64_t position = 0;  // Samples of the run before this process's batch: what randomness depends on.
};

struct Workspace {
  size_t saved = 0, forward_scratch = 0, backward_scratch = 0;  // In bytes.
};

// Made and run on a domain's root thread, from where it uses the whole team.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual Workspace workspace() const { return {}; }
  virtual void Forward(const Pass& pass) = 0;

  // Writes the bottoms' gradients in the bottoms' order, as two of them may be one blob.
  virtual void Backward(const Pass& pass) = 0;

  // Which kernels were chosen, where there is a choice.
  virtual std::string kernel() const { return {}; }
};

struct LayerType {
  static constexpr size_t kAny = std::numeric_limits<size_t>::max();
  struct Arity {
    size_t min, max;
  };

  std::string_view name;
  Arity bottoms, tops;
  // Throws InputError; the graph adds the file, line and layer name.
  Signature (*infer)(const LayerSpec& spec, std::span<const Shape> bottoms);
  // Null for layers whose tops the net fills.
  std::unique_ptr<Layer> (*make)(const LayerSetup& setup);
};

template <typename ConcreteLayer>
std::unique_ptr<Layer> MakeLayer(const LayerSetup& setup) {
  return std::make_unique<ConcreteLayer>(setup);
}

}  // namespace numagrad
