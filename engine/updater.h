#pragma once

#include <vector>

#include "engine/net/model.h"
#include "engine/training_state.h"
#include "solver/solver_node.h"

namespace numagrad {

// Joins a model's replicas to the solver that reduces their gradients, updates and publishes.
class Updater final : public TrainingState {
 public:
  // The masters start from the model's values.
  Updater(const SolverConfig& config, SolverOptions options, Model& model, Workers& workers);

  StepResult Step(double loss);
  const SolverNode& solver() const { return solver_; }

  const ParamTable& table() const override { return model_.table(); }
  void ReadValues(int param, int64_t first, std::span<float> values) override;
  void WriteValues(int param, int64_t first, std::span<const float> values) override;
  std::vector<std::string_view> StateSlots(int param) const override;
  void ReadState(int param, std::string_view slot, int64_t first, std::span<float> values) override;
  void WriteState(int param, std::string_view slot, int64_t first, std::span<const float> values) override;
  int64_t step_count(int param) const override { return solver_.step_count(tensors_[param]); }
  void SetStepCount(int param, int64_t count) override { solver_.SetStepCount(tensors_[param], count); }
  const SolverProgress& progress() const override { return solver_.progress(); }
  void SetProgress(const SolverProgress& progress) override { solver_.SetProgress(progress); }

 private:
  static constexpr int kNotInSolver = -1;

  Model& model_;
  SolverNode solver_;
  std::vector<int> tensors_;  // Of each parameter.
  std::vector<const void*> gradients_;
};

}  // namespace numagrad
