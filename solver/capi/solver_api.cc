#include <fmt/format.h>
#include <numagrad.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "solver/calling_thread.h"
#include "solver/capi/boundary.h"
#include "solver/capi/turn.h"
#include "solver/error.h"
#include "solver/prototxt/names.h"
#include "solver/prototxt/read_solver.h"
#include "solver/solver_node.h"

struct numagrad_solver {
  numagrad_solver(numagrad::SolverConfig config, std::string notice_lines, const numagrad_workers* workers)
      : notices(std::move(notice_lines)),
        guest(workers != nullptr ? workers->guest : nullptr),
        node(std::move(config), guest ? static_cast<numagrad::Workers&>(*guest) : calling_thread,
             {.notice_edits = true}) {}

  const std::string notices;
  const std::shared_ptr<numagrad::GuestWorkers> guest;
  numagrad::CallingThread calling_thread;
  numagrad::SolverNode node;
  mutable numagrad::capi::Turn turn;
};

namespace numagrad::capi {
namespace {

constexpr std::string_view kMaster = "master";

static_assert(NUMAGRAD_FP32 == int(Precision::kFp32) && NUMAGRAD_MIXED == int(Precision::kMixed) &&
              NUMAGRAD_SPLIT == int(Precision::kSplit) && NUMAGRAD_COMPACT == int(Precision::kCompact));

// Runs body(node) in the solver's turn.
template <typename Handle, typename Body>
numagrad_status WithNode(Handle* solver, const Body& body) {
  return Guard([&] {
    const std::lock_guard lock(Required(solver, "solver").turn);
    body(solver->node);
  });
}

// Calls visit(the number or flag that `setting` names).
template <typename Hyper, typename Visit>
void VisitSetting(const numagrad_setting& setting, Hyper& hyper, const Visit& visit) {
  const std::string_view name = &Required(setting.name, "A setting's name");
  std::vector<std::string_view> names;
  for (const NumberField& field : NumberFields()) {
    if (field.name == name) return visit(hyper.*field.member);
    names.push_back(field.name);
  }
  for (const FlagField& field : FlagFields()) {
    if (field.name == name) return visit(hyper.*field.member);
    names.push_back(field.name);
  }
  throw InputError(prototxt::UnknownName("The hyperparameter", name, names));
}

Hyperparameters WithSettings(Hyperparameters hyper, const numagrad_setting* settings, size_t count) {
  for (const numagrad_setting& setting : ListOf(settings, count, "settings"))
    VisitSetting(setting, hyper, [&]<typename T>(T& value) { value = static_cast<T>(setting.value); });
  return hyper;
}

TensorSpec SpecOf(const numagrad_tensor& tensor, size_t index, const GuestWorkers* guest) {
  const int precision = tensor.precision;
  if (precision < NUMAGRAD_FP32 || precision > NUMAGRAD_COMPACT) {
    throw InputError(
        fmt::format("Tensor {}: precision is {}, which is no numagrad_precision.", index, precision));
  }
  TensorSpec spec = {.name = std::to_string(index),
                     .size = tensor.size,
                     .weights = {tensor.weights},
                     .lr_mult = tensor.lr_mult,
                     .decay_mult = tensor.decay_mult,
                     .group = tensor.group,
                     .precision = static_cast<Precision>(precision),
                     .fp32_gradients = tensor.fp32_gradients};
  for (const numagrad_array& array : ListOf(tensor.arrays, tensor.array_count, "A tensor's arrays")) {
    spec.arrays.push_back({&Required(array.name, "An array's name"), array.data});
  }
  // SolverNode refuses the others.
  if (guest != nullptr && tensor.weights != nullptr && tensor.size > 0) {
    const int bytes = precision == NUMAGRAD_FP32 ? 4 : 2;
    spec.homes =
        guest->HomesOf({static_cast<const std::byte*>(tensor.weights), size_t(tensor.size) * bytes}, bytes);
  }
  return spec;
}

template <typename Count>
std::span<Count> StepCounts(const SolverNode& node, Count* counts, size_t count) {
  if (std::cmp_not_equal(count, node.tensor_count())) {
    throw InputError(fmt::format("There are {} step counts for {} tensors.", count, node.tensor_count()));
  }
  return ListOf(counts, count, "counts");
}

}  // namespace
}  // namespace numagrad::capi

using numagrad::SolverNode;
using numagrad::capi::Guard;
using numagrad::capi::ListOf;
using numagrad::capi::Required;
using numagrad::capi::VisitSetting;
using numagrad::capi::WithNode;

numagrad_status numagrad_solver_create(const char* prototxt, numagrad_workers* workers,
                                       numagrad_solver** solver) {
  return Guard([&] {
    Required(solver, "solver") = nullptr;
    numagrad::Notices notices;
    numagrad::SolverConfig config = ParseSolverConfig(&Required(prototxt, "prototxt"), "solver", notices);
    *solver = new numagrad_solver(std::move(config), numagrad::capi::Lines(notices), workers);
  });
}

void numagrad_solver_destroy(numagrad_solver* solver) { delete solver; }

numagrad_status numagrad_solver_notices(const numagrad_solver* solver, const char** text) {
  return Guard([&] { Required(text, "text") = Required(solver, "solver").notices.c_str(); });
}

numagrad_status numagrad_solver_precision(const numagrad_solver* solver, numagrad_precision* precision) {
  return WithNode(solver, [&](const SolverNode& node) {
    Required(precision, "precision") = static_cast<numagrad_precision>(node.config().precision);
  });
}

numagrad_status numagrad_solver_add_group(numagrad_solver* solver, const numagrad_setting* settings,
                                          size_t count, int* group) {
  return WithNode(solver, [&](SolverNode& node) {
    int& added = Required(group, "group");
    added = node.AddGroup(numagrad::capi::WithSettings(node.hyperparameters(), settings, count));
  });
}

numagrad_status numagrad_solver_get_setting(numagrad_solver* solver, int group, numagrad_setting* setting) {
  return WithNode(solver, [&](const SolverNode& node) {
    VisitSetting(Required(setting, "setting"), node.hyperparameters(group),
                 [&](double value) { setting->value = value; });
  });
}

numagrad_status numagrad_solver_set_group(numagrad_solver* solver, int group,
                                          const numagrad_setting* settings, size_t count) {
  return WithNode(solver, [&](SolverNode& node) {
    node.SetHyperparameters(numagrad::capi::WithSettings(node.hyperparameters(group), settings, count),
                            group);
  });
}

numagrad_tensor numagrad_tensor_make(void* weights, int64_t size) {
  return {.weights = weights, .size = size, .precision = NUMAGRAD_FP32, .lr_mult = 1, .decay_mult = 1};
}

numagrad_status numagrad_solver_add_tensors(numagrad_solver* solver, const numagrad_tensor* tensors,
                                            size_t count) {
  return WithNode(solver, [&](SolverNode& node) {
    std::vector<numagrad::TensorSpec> specs;
    for (const numagrad_tensor& tensor : ListOf(tensors, count, "tensors")) {
      specs.push_back(
          numagrad::capi::SpecOf(tensor, node.tensor_count() + specs.size(), solver->guest.get()));
    }
    node.AddTensors(std::move(specs));
  });
}

numagrad_status numagrad_solver_rebind(numagrad_solver* solver, int tensor, void* weights) {
  return WithNode(solver, [&](SolverNode& node) { node.RebindWeights(tensor, {weights}); });
}

numagrad_status numagrad_solver_step(numagrad_solver* solver, const void* const* gradients, size_t count,
                                     const double* loss, numagrad_step_result* result) {
  return WithNode(solver, [&](SolverNode& node) {
    const numagrad::StepResult done =
        node.Step({.gradients = ListOf(gradients, count, "gradients"),
                   .loss = loss != nullptr ? std::optional(*loss) : std::nullopt});
    if (result != nullptr) *result = {done.rate, done.gradient_norm.value_or(-1), done.skipped};
  });
}

numagrad_status numagrad_solver_slot(const numagrad_solver* solver, int tensor, int index,
                                     const char** name) {
  return WithNode(solver, [&](const SolverNode& node) {
    // The rule table's names are literals, so each ends in a null.
    const std::vector<std::string_view> slots = node.StateSlots(tensor);
    Required(name, "name") = index >= 0 && index < std::ssize(slots) ? slots[index].data() : nullptr;
  });
}

numagrad_status numagrad_solver_read(const numagrad_solver* solver, int tensor, const char* name,
                                     int64_t begin, float* values, size_t count) {
  return WithNode(solver, [&](const SolverNode& node) {
    const std::string_view array = &Required(name, "name");
    if (array == numagrad::capi::kMaster)
      return node.ReadMaster(tensor, begin, ListOf(values, count, "values"));
    node.ReadState(tensor, array, begin, ListOf(values, count, "values"));
  });
}

numagrad_status numagrad_solver_write(numagrad_solver* solver, int tensor, const char* name, int64_t begin,
                                      const float* values, size_t count) {
  return WithNode(solver, [&](SolverNode& node) {
    const std::string_view array = &Required(name, "name");
    if (array == numagrad::capi::kMaster)
      return node.WriteMaster(tensor, begin, ListOf(values, count, "values"));
    node.WriteState(tensor, array, begin, ListOf(values, count, "values"));
  });
}

numagrad_status numagrad_solver_get_step_counts(const numagrad_solver* solver, int64_t* counts,
                                                size_t count) {
  return WithNode(solver, [&](const SolverNode& node) {
    int tensor = 0;
    for (int64_t& steps : numagrad::capi::StepCounts(node, counts, count)) steps = node.step_count(tensor++);
  });
}

numagrad_status numagrad_solver_set_step_counts(numagrad_solver* solver, const int64_t* counts,
                                                size_t count) {
  return WithNode(solver, [&](SolverNode& node) {
    const std::span<const int64_t> all = numagrad::capi::StepCounts(node, counts, count);
    for (const int64_t steps : all) {
      if (steps < 0)
        throw numagrad::InputError(fmt::format("A step count is {}, but must be 0 or more.", steps));
    }
    for (int tensor = 0; tensor < std::ssize(all); ++tensor) node.SetStepCount(tensor, all[tensor]);
  });
}

numagrad_status numagrad_solver_get_progress(const numagrad_solver* solver, numagrad_progress* progress) {
  return WithNode(solver, [&](const SolverNode& node) {
    const numagrad::SolverProgress& now = node.progress();
    Required(progress, "progress") = {.iteration = now.iteration,
                                      .loss_scale = now.loss_scale,
                                      .good_steps = now.good_steps,
                                      .drops = now.schedule.drops,
                                      .last_event = now.schedule.last_event,
                                      .minimum_loss = now.schedule.minimum_loss,
                                      .recent_losses = now.schedule.recent_losses.data(),
                                      .recent_loss_count = now.schedule.recent_losses.size()};
  });
}

numagrad_status numagrad_solver_set_progress(numagrad_solver* solver, const numagrad_progress* progress) {
  return WithNode(solver, [&](SolverNode& node) {
    const numagrad_progress& to = Required(progress, "progress");
    const auto losses = ListOf(to.recent_losses, to.recent_loss_count, "recent_losses");
    node.SetProgress({.iteration = to.iteration,
                      .schedule = {to.drops, to.last_event, to.minimum_loss, {losses.begin(), losses.end()}},
                      .loss_scale = to.loss_scale,
                      .good_steps = to.good_steps});
  });
}
