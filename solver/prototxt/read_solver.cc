#include "solver/prototxt/read_solver.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "proto/solver.pb.h"
#include "solver/prototxt/document.h"
#include "solver/prototxt/names.h"

namespace numagrad {
namespace prototxt {
namespace {

using proto::SolverParameter;

constexpr int64_t kGxmWarmupEpochs = 5;

// Two names for one setting. SolverConfig and Validate use the first.
struct Synonyms {
  const char* field;
  const char* other;
};
constexpr std::array<Synonyms, 11> kSynonyms = {{
    {"base_lr", "learning_rate"},
    {"type", "solver_type"},
    {"warmup_start_lr", "warmup_lr"},
    {"warmup_iter", "warmup_epochs"},
    {"stepvalue", "step_values"},
    {"lr_decay", "decay_factor"},
    {"nesterov", "mode"},
    {"loss_scale", "loss_scaling"},
    {"snapshot_prefix", "checkpoint_dir"},
    {"test_interval", "test_epoch"},
    {"net", "net_param"},
}};

// Lists that several overrides build up together. Elsewhere the last override wins.
constexpr std::array<std::string_view, 8> kAccumulating = {"stepvalue",  "step_values", "plateau_winsize",
                                                           "stagelr",    "stageiter",   "lr_change_epochs",
                                                           "changeable", "weights"};

const google::protobuf::FieldDescriptor* SolverField(std::string_view name) {
  return SolverParameter::descriptor()->FindFieldByName(std::string(name));
}

template <typename Repeated>
auto ToVector(const Repeated& values) {
  return std::vector<typename Repeated::value_type>(values.begin(), values.end());
}

// The index of a string field's value among `names`; 0, and a problem, if it is none of them.
size_t Choose(const SolverParameter& solver, const std::string& field, Names names, Document& document) {
  const std::string value = SolverParameter::GetReflection()->GetString(solver, SolverField(field));
  const auto index = FindName(value, names);
  if (!index) document.Report(solver, field, UnknownName(field, value, names));
  return index.value_or(0);
}

Rule ReadRule(const SolverParameter& solver, Document& document) {
  const auto rule = static_cast<Rule>(
      Choose(solver, solver.has_solver_type() ? "solver_type" : "type", RuleNames(), document));
  if (!solver.local_lr_auto()) return rule;
  if (rule != Rule::kSgd && rule != Rule::kLars) {
    document.Report(solver, "local_lr_auto",
                    fmt::format(R"(local_lr_auto needs type "SGD", but the type is "{}".)", Name(rule)));
  }
  return Rule::kLars;
}

void ReadHyperparameters(const SolverParameter& solver, Document& document, SolverConfig& config) {
  Hyperparameters& hyper = config.hyper;
  const bool gxm = solver.learning_rate_size() > 0;
  if (gxm) hyper.base_lr = solver.learning_rate(0);
  if (gxm && config.rule == Rule::kNesterov) hyper.momentum_correction = true;
  if (solver.has_decay_factor()) hyper.lr_decay = solver.decay_factor();
  if (solver.has_mode()) {
    hyper.nesterov =
        Choose(solver, "mode", std::array<std::string_view, 2>{"standard", "nesterov"}, document) == 1;
  }

  const auto& reflection = *SolverParameter::GetReflection();
  for (const NumberField& number : NumberFields()) {
    if (!Has(solver, std::string(number.name))) continue;
    const auto* field = SolverField(number.name);
    hyper.*number.member = field->is_repeated() ? reflection.GetRepeatedDouble(solver, field, 0)
                                                : reflection.GetDouble(solver, field);
    if (field->is_repeated() && !gxm && reflection.FieldSize(solver, field) > 1) {
      document.Report(solver, number.name, fmt::format("{} is set more than once; keep one.", number.name));
    }
  }
  for (const FlagField& flag : FlagFields()) {
    if (Has(solver, std::string(flag.name)))
      hyper.*flag.member = reflection.GetBool(solver, SolverField(flag.name));
  }

  if (!solver.has_lr_policy() && solver.has_gamma())
    document.Notify(solver, "gamma",
                    "gamma has no effect, since lr_policy is not set: the rate stays fixed.");
  if ((config.rule == Rule::kAdam || config.rule == Rule::kAdaDelta) && solver.momentum().empty()) {
    document.Notify(solver, "type",
                    fmt::format("momentum is not set, so {} runs with 0, as in Caffe. {} is usual.",
                                Name(config.rule), config.rule == Rule::kAdam ? "0.9" : "0.95"));
  }
}

ScheduleConfig ReadSchedule(const SolverParameter& solver, Document& document) {
  ScheduleConfig schedule{
      .lr_policy = static_cast<Policy>(Choose(solver, "lr_policy", PolicyNames(), document)),
      .gamma = solver.gamma(),
      .power = solver.power(),
      .stepsize = solver.stepsize(),
      .max_iter = solver.max_iter(),
      .stepvalue = ToVector(solver.stepvalue()),
      .step_values = ToVector(solver.step_values()),
      .plateau_winsize = ToVector(solver.plateau_winsize()),
      .average_loss = solver.average_loss(),
      .stagelr = ToVector(solver.stagelr()),
      .stageiter = ToVector(solver.stageiter()),
      .eta_min = solver.eta_min(),
      .t_max = solver.t_max(),
      .t_0 = solver.t_0(),
      .t_mult = solver.t_mult(),
      .warmup_iter = solver.warmup_iter(),
      .warmup_epochs = solver.warmup_epochs(),
      .warmup_start_lr = solver.warmup_lr().empty() ? solver.warmup_start_lr() : solver.warmup_lr(0),
      .iterations_per_epoch = solver.iterations_per_epoch(),
  };
  if (!solver.warmup_lr().empty() && !solver.has_warmup_epochs() && !solver.has_warmup_iter()) {
    schedule.warmup_epochs = kGxmWarmupEpochs;
  }
  constexpr std::array kByGamma = {Policy::kStep, Policy::kMultistep, Policy::kExp, Policy::kPlateau};
  if (!solver.has_gamma() &&
      std::find(kByGamma.begin(), kByGamma.end(), schedule.lr_policy) != kByGamma.end()) {
    document.Notify(solver, "lr_policy",
                    "gamma is not set, so the rate's first drop is to 0, as in Caffe. 0.1 is usual.");
  }
  if (schedule.lr_policy == Policy::kPclDnn) {
    schedule.lr_change_epochs = ToVector(solver.lr_change_epochs());
    schedule.epoch_learning_rate = ToVector(solver.learning_rate());
    schedule.epoch_momentum = ToVector(solver.momentum());
    schedule.epoch_weight_decay = ToVector(solver.weight_decay());
  }
  return schedule;
}

Precision ReadPrecision(const SolverParameter& solver, Document& document) {
  const bool bf16 = solver.data_type() == proto::BF16;
  if (!solver.has_precision()) return bf16 ? Precision::kMixed : Precision::kFp32;
  const auto precision = static_cast<Precision>(Choose(solver, "precision", PrecisionNames(), document));
  if (solver.has_data_type() && FindName(solver.precision(), PrecisionNames()) &&
      bf16 == (precision == Precision::kFp32)) {
    document.Report(
        solver, "precision",
        fmt::format("precision {} needs data_type: {}.", Name(precision), bf16 ? "FLOAT" : "BF16"));
  }
  return precision;
}

void ReadGradientHandling(const SolverParameter& solver, Document& document, SolverConfig& config) {
  config.regularization_type = static_cast<Regularization>(
      Choose(solver, "regularization_type", std::array<std::string_view, 2>{"L2", "L1"}, document));
  config.iter_size = solver.iter_size();
  config.clip_gradients = solver.clip_gradients();
  config.max_grad_norm = solver.max_grad_norm();
  config.skip_nonfinite = solver.skip_nonfinite();
  config.dynamic_loss_scale = solver.dynamic_loss_scale();
  if (solver.has_loss_scale()) config.loss_scale = solver.loss_scale();
  if (solver.has_loss_scaling()) config.loss_scale = solver.loss_scaling();
  if (solver.has_loss_scale_window()) config.loss_scale_window = solver.loss_scale_window();
}

// The name under which the file sets what Validate calls `field`.
std::string Spelling(const SolverParameter& solver, const std::string& field) {
  for (const Synonyms& names : kSynonyms) {
    if (field == names.field && Has(solver, names.other)) return names.other;
  }
  return field;
}

}  // namespace

SolverConfig ReadSolverConfig(const SolverParameter& solver, Document& document) {
  for (const Synonyms& names : kSynonyms) document.Exclusive(solver, names.field, names.other);

  SolverConfig config = DefaultConfig(ReadRule(solver, document));
  ReadHyperparameters(solver, document, config);
  config.schedule = ReadSchedule(solver, document);
  config.precision = ReadPrecision(solver, document);
  ReadGradientHandling(solver, document, config);
  config.changeable = ToVector(solver.changeable());
  if (solver.random_seed() >= 0) config.random_seed = static_cast<uint64_t>(solver.random_seed());
  return config;
}

void ValidateSolverConfig(const SolverConfig& config, const SolverParameter& solver, Document& document) {
  // Which settings suit a rule cannot be judged while its name is wrong.
  if (!FindName(solver.has_solver_type() ? solver.solver_type() : solver.type(), RuleNames())) return;
  for (const ConfigProblem& problem : Validate(config)) {
    document.Report(solver, Spelling(solver, problem.field), problem.message);
  }
}

void OverrideSolverField(const std::string& assignment, SolverParameter& solver, Document& document) {
  const std::string name = assignment.substr(0, assignment.find_first_of("= "));
  const bool accumulates = std::find(kAccumulating.begin(), kAccumulating.end(), name) != kAccumulating.end();
  const bool had_base_lr = solver.has_base_lr();
  document.Override(assignment, solver, accumulates);

  // The names of these rates decide the dialect and its defaults, which an override should not change.
  if (name == "base_lr" && solver.has_base_lr() && solver.learning_rate_size() > 0) {
    solver.set_learning_rate(0, solver.base_lr());
    return solver.clear_base_lr();
  }
  if (name == "learning_rate" && had_base_lr && solver.learning_rate_size() == 1) {
    solver.set_base_lr(solver.learning_rate(0));
    return solver.clear_learning_rate();
  }
  if (name == "warmup_start_lr" && solver.has_warmup_start_lr() && solver.warmup_lr_size() > 0) {
    solver.set_warmup_lr(0, solver.warmup_start_lr());
    return solver.clear_warmup_start_lr();
  }
  for (const Synonyms& names : kSynonyms) {
    if (name != names.field && name != names.other) continue;
    SolverParameter::GetReflection()->ClearField(
        &solver, SolverField(name == names.field ? names.other : names.field));
  }
}

}  // namespace prototxt

SolverConfig ParseSolverConfig(std::string_view text, const std::string& name, Notices& notices) {
  prototxt::Problems problems;
  prototxt::Document document(name, problems, notices);
  proto::SolverParameter solver;
  document.Parse(text, solver);
  SolverConfig config = prototxt::ReadSolverConfig(solver, document);
  prototxt::ValidateSolverConfig(config, solver, document);
  problems.ThrowIfAny();
  return config;
}

}  // namespace numagrad
