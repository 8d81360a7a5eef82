#include "engine/updater.h"

namespace numagrad {
namespace {

SolverOptions WithSources(SolverOptions options, int sources) {
  options.gradient_sources = sources;
  return options;
}

}  // namespace

Updater::Updater(const SolverConfig& config, SolverOptions options, Model& model, Workers& workers)
    : model_(model), solver_(config, workers, WithSources(std::move(options), workers.domains())) {
  const std::vector<ParamInfo>& params = model.table().params();
  std::vector<TensorSpec> specs;
  for (int param = 0; param < static_cast<int>(params.size()); ++param) {
    const ParamInfo& info = params[param];
    tensors_.push_back(info.in_solver ? static_cast<int>(specs.size()) : kNotInSolver);
    if (!info.in_solver) continue;
    specs.push_back(
        {.name = info.name, .size = info.count(), .lr_mult = info.lr_mult, .decay_mult = info.decay_mult});
    for (int domain = 0; domain < workers.domains(); ++domain) {
      specs.back().weights.push_back(model.solver_weights(domain, param));
      gradients_.push_back(model.solver_gradient(domain, param));
    }
  }
  solver_.AddTensors(std::move(specs));
  if (config.precision == Precision::kFp32) return;
  for (int param = 0; param < static_cast<int>(params.size()); ++param) {
    if (!params[param].in_solver) continue;
    solver_.WriteMaster(tensors_[param], 0,
                        {model.values(0, param), static_cast<size_t>(params[param].count())});
  }
}

// Each replica's loss is already its share of the batch's mean, so their gradients are just summed.
StepResult Updater::Step(double loss) { return solver_.Step({.gradients = gradients_, .loss = loss}); }

void Updater::ReadValues(int param, int64_t first, std::span<float> values) {
  if (tensors_[param] == kNotInSolver) return model_.ReadValues(param, first, values);
  solver_.ReadMaster(tensors_[param], first, values);
}

void Updater::WriteValues(int param, int64_t first, std::span<const float> values) {
  if (tensors_[param] == kNotInSolver) return model_.WriteValues(param, first, values);
  solver_.WriteMaster(tensors_[param], first, values);
}

std::vector<std::string_view> Updater::StateSlots(int param) const {
  if (tensors_[param] == kNotInSolver) return {};
  return solver_.StateSlots(tensors_[param]);
}

void Updater::ReadState(int param, std::string_view slot, int64_t first, std::span<float> values) {
  solver_.ReadState(tensors_[param], slot, first, values);
}

void Updater::WriteState(int param, std::string_view slot, int64_t first, std::span<const float> values) {
  solver_.WriteState(tensors_[param], slot, first, values);
}

}  // namespace numagrad
