#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "solver/numa/workers.h"
#include "solver/schedule/schedule.h"
#include "solver/simd/isa.h"
#include "solver/solver_config.h"
#include "solver/tensor_spec.h"

namespace numagrad {

class ShardPlan;

// Whether weights that the step writes without reading go past the cache.
enum class StreamingStores { kAuto, kOff, kOn };

struct SolverOptions {
  int gradient_sources = 1;  // Gradients to sum for each tensor: normally one for each replica.
  std::optional<Isa> isa;    // Default: ChooseIsa().

  // Elements in the unit of sharding and of a norm's partial sums; a multiple of 64.
  int64_t block_size = 4096;
  StreamingStores streaming_stores = StreamingStores::kAuto;

  // In `mixed`: read each weight, and where it is no longer its master's rounding, make it the master.
  bool notice_edits = false;

  // Measure the gradient's norm even if nothing in the config needs it.
  bool measure_gradient_norm = false;

  // When processes share tensors: replaces each sum of squares with its total over the processes. Called on
  // the thread that called Step, only by steps that need norms, at most twice. Every process must hold the
  // same tensors in the same order, if only as empty slices. A non-finite gradient makes a sum non-finite.
  // The sums are the whole gradient's and then, under LARS and LAMB, two for each tensor. LAMB with clipping
  // passes the first alone, and the rest in a second call.
  std::function<void(std::span<double>)> sum_across_processes;
};

struct StepInput {
  // Entry [tensor * gradient_sources + source]. Null entries add nothing; a tensor with only null entries
  // stays as it is, and its step count waits. Gradients are never written.
  std::span<const void* const> gradients;
  double gradient_scale = 1;   // Multiplies the sum of the sources, before clipping.
  std::optional<double> loss;  // Needed by the plateau policy.
};

struct StepResult {
  double rate = 0;                      // Of group 0, before lr_mult.
  std::optional<double> gradient_norm;  // If measured: unscaled, before clipping and before iter_size.
  bool skipped = false;                 // A gradient was not finite; no weight, state or step count changed.
};

// With the masters, the state slots and the step counts, all that a resume needs.
struct SolverProgress {
  int64_t iteration = 0;  // Calls of Step so far, skipped ones included.
  ScheduleState schedule;
  double loss_scale = 1;   // The factor that the next step's gradients must carry.
  int64_t good_steps = 0;  // Since a dynamic loss scale last changed.

  bool operator==(const SolverProgress&) const = default;
};

// Bytes for each parameter.
struct Footprint {
  int weight = 0;    // The caller's, in each replica.
  int gradient = 0;  // The caller's, in each source.
  int held = 0;      // The solver's: master, state, and the sum that a norm keeps of several sources.
};
Footprint BytesPerParameter(const SolverConfig& config, const SolverOptions& options = {});

// Memory that the solver holds on one domain.
struct ShardBuffer {
  int domain = 0;
  std::string_view name;  // "master", "gradient_sum" or a state slot's.
  std::span<const std::byte> bytes;
};

// An optimizer over tensors that it does not own. Masters and state are split into one shard for each domain;
// in one pass a domain sums its slice of the gradients, updates it, and writes it to every replica. The same
// gradients give the same bits on any workers. No call changes the caller's floating-point mode.
//
// One call at a time, except that the Read and Write functions may run at once on disjoint ranges. Bad
// arguments throw InputError before anything changes.
class SolverNode {
 public:
  // `workers` must outlive the solver.
  SolverNode(SolverConfig config, Workers& workers, SolverOptions options = {});
  SolverNode(SolverNode&&) noexcept;
  SolverNode& operator=(SolverNode&&) noexcept;
  ~SolverNode();

  // Returns the index of the first; the others follow. Masters start as the weights' present values. Each
  // call maps memory, so add many tensors at a time.
  int AddTensors(std::vector<TensorSpec> tensors);
  int tensor_count() const;
  const TensorSpec& tensor(int index) const;

  // For a tensor whose storage has moved. Its master and state stay.
  void RebindWeights(int tensor, std::vector<void*> weights);

  // Group 0 has the config's hyperparameters. Only those in config.changeable can be set to a new value.
  int AddGroup(const Hyperparameters& hyper);
  const Hyperparameters& hyperparameters(int group = 0) const;
  void SetHyperparameters(const Hyperparameters& hyper, int group = 0);

  // Allocates nothing.
  StepResult Step(const StepInput& input);

  // Elements [begin, begin + values.size()) of the fp32 master, in any precision. Writing publishes to every
  // replica. What was read can be written back without loss; `compact` rounds other values to nearest.
  void ReadMaster(int tensor, int64_t begin, std::span<float> values) const;
  void WriteMaster(int tensor, int64_t begin, std::span<const float> values);

  // The tensor's state, in the order of Caffe's history blobs. Names are PyTorch's ("exp_avg"), but for
  // "history", the momentum that holds the rate. A rule keeps no slot that its constants make needless.
  std::vector<std::string_view> StateSlots(int tensor) const;
  void ReadState(int tensor, std::string_view slot, int64_t begin, std::span<float> values) const;
  void WriteState(int tensor, std::string_view slot, int64_t begin, std::span<const float> values);

  // The updates that the tensor has had, which drive bias correction.
  int64_t step_count(int tensor) const;
  void SetStepCount(int tensor, int64_t count);

  const SolverProgress& progress() const;
  void SetProgress(const SolverProgress& progress);  // Leaves the step counts alone.
  int64_t iteration() const { return progress().iteration; }
  double loss_scale() const { return progress().loss_scale; }

  const SolverConfig& config() const;
  Isa isa() const;
  const ShardPlan& plan() const;
  std::vector<ShardBuffer> ShardBuffers() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace numagrad
