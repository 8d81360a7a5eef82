#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "solver/error.h"
#include "solver/rules/table.h"
#include "solver/solver_config.h"

namespace numagrad {
namespace {

// A step's constants are floats, so a larger number would act as an infinity.
constexpr double kLargestSetting = std::numeric_limits<float>::max();

// The window is kept whole, and summed at each step.
constexpr int64_t kLongestLossWindow = 1'000'000;

struct Allowed {
  double low;
  double high;
  std::string_view words;
};

constexpr double kJustBelowOne = 1 - 0x1p-53;
constexpr Allowed kFinite = {-kLargestSetting, kLargestSetting, "a finite number"};
constexpr Allowed kNotNegative = {0, kLargestSetting, "a finite number, 0 or more"};
constexpr Allowed kPositive = {std::numeric_limits<float>::min(), kLargestSetting, "a finite number above 0"};
constexpr Allowed kFraction = {0, kJustBelowOne, "at least 0 and below 1"};
constexpr Allowed kUnitInterval = {0, 1, "from 0 to 1"};
constexpr Allowed kLimitOrOff = {-std::numeric_limits<double>::infinity(),
                                 std::numeric_limits<double>::infinity(),
                                 "a number (a negative one turns it off)"};

class Validator {
 public:
  explicit Validator(const SolverConfig& config)
      : config_(config), hyper_(config.hyper), schedule_(config.schedule), rule_(Describe(config.rule)) {}

  std::vector<ConfigProblem> Run() && {
    CheckHyperparameters();
    CheckOptionsApply();
    CheckGradientHandling();
    CheckChangeable();
    CheckWarmup();
    CheckPolicy();
    return std::move(problems_);
  }

 private:
  template <typename... Args>
  void Report(std::string_view field, fmt::format_string<Args...> rest, Args&&... args) {
    problems_.push_back(
        {std::string(field), fmt::format("{} {}", field, fmt::format(rest, std::forward<Args>(args)...))});
  }

  void Number(std::string_view field, double value, const Allowed& allowed) {
    if (value >= allowed.low && value <= allowed.high) return;
    Report(field, "is {}, but must be {}.", value, allowed.words);
  }

  void Count(std::string_view field, int64_t value, int64_t least) {
    if (value < least) Report(field, "is {}, but must be {} or more.", value, least);
  }

  void Counts(std::string_view field, const std::vector<int64_t>& values, int64_t least) {
    for (const int64_t value : values) Count(field, value, least);
  }

  void NeededByPolicy(std::string_view field, int64_t value) {
    if (value < 1)
      Report(field, "is {}, but lr_policy \"{}\" needs 1 or more.", value, Name(schedule_.lr_policy));
  }

  void CheckMomentum(double momentum) {
    switch (rule_.momentum_range) {
      case MomentumRange::kZero:
        if (momentum != 0)
          Report("momentum", "is {}, but type \"{}\" has none. Set it to 0, or remove it.", momentum,
                 rule_.name);
        return;
      case MomentumRange::kBelowOne:
        return Number("momentum", momentum, kFraction);
      case MomentumRange::kUpToOne:
        return Number("momentum", momentum, kUnitInterval);
      case MomentumRange::kAny:
        return Number("momentum", momentum, kNotNegative);
    }
  }

  void CheckHyperparameters() {
    Number("base_lr", hyper_.base_lr, kNotNegative);
    CheckMomentum(hyper_.momentum);
    Number("momentum2", hyper_.momentum2, kFraction);
    Number("rms_decay", hyper_.rms_decay, config_.rule == Rule::kTorchRmsProp ? kUnitInterval : kFraction);
    // One element's 0/0 would spread through LAMB's norm to its whole tensor.
    Number("delta", hyper_.delta, config_.rule == Rule::kLamb ? kPositive : kNotNegative);
    Number("weight_decay", hyper_.weight_decay, kNotNegative);
    Number("dampening", hyper_.dampening, kUnitInterval);
    Number("lr_decay", hyper_.lr_decay, kNotNegative);
    Number("initial_accumulator_value", hyper_.initial_accumulator_value, kNotNegative);
    Number("norm_coefficient_post", hyper_.norm_coefficient_post, kUnitInterval);
    Number("max_weight_norm", hyper_.max_weight_norm, {0, kLimitOrOff.high, "0 or more"});
    Number("local_gw_ratio", hyper_.local_gw_ratio, kPositive);
    if (config_.rule == Rule::kTorchSgd && hyper_.nesterov && hyper_.dampening != 0) {
      Report("dampening",
             "is {}, but must be 0 with nesterov in type \"TorchSGD\". Type \"Momentum\" allows both.",
             hyper_.dampening);
    }
  }

  static bool Reads(const RuleInfo& rule, std::string_view option) {
    const auto& options = rule.family->options;
    return std::find(options.begin(), options.end(), option) != options.end();
  }

  template <typename Field>
  void CheckOptionApplies(const Field& field) {
    if (hyper_.*field.member == rule_.defaults.*field.member || Reads(rule_, field.name)) return;
    std::vector<std::string_view> readers;
    for (size_t i = 0; i < RuleNames().size(); ++i) {
      const RuleInfo& other = Describe(static_cast<Rule>(i));
      if (Reads(other, field.name)) readers.push_back(other.name);
    }
    // Caffe's own fields are no rule's options: its files often set one that their type ignores.
    if (readers.empty()) return;
    Report(field.name, "is {}, but type \"{}\" has no such setting. Remove it, or use one of: {}.",
           hyper_.*field.member, rule_.name, fmt::join(readers, ", "));
  }

  void CheckOptionsApply() {
    for (const NumberField& field : NumberFields()) CheckOptionApplies(field);
    for (const FlagField& field : FlagFields()) CheckOptionApplies(field);
    if (config_.regularization_type == Regularization::kL1 && !rule_.family->DecaysGradient(hyper_)) {
      Report("regularization_type",
             "is \"L1\", but type \"{}\" here scales the weight itself, so only \"L2\" is allowed.",
             rule_.name);
    }
  }

  void CheckGradientHandling() {
    Count("iter_size", config_.iter_size, 1);
    Number("clip_gradients", config_.clip_gradients, kLimitOrOff);
    Number("max_grad_norm", config_.max_grad_norm, kLimitOrOff);
    if (config_.clip_gradients >= 0 && config_.max_grad_norm >= 0) {
      Report("max_grad_norm", "is {}, but clip_gradients is set too. Keep one of them.",
             config_.max_grad_norm);
    }
    Number("loss_scale", config_.loss_scale, kPositive);
    Count("loss_scale_window", config_.loss_scale_window, 1);
  }

  void CheckChangeable() {
    std::vector<std::string_view> names;
    for (const NumberField& field : NumberFields()) names.push_back(field.name);
    for (const FlagField& field : FlagFields()) names.push_back(field.name);
    for (const std::string& name : config_.changeable) {
      if (std::find(names.begin(), names.end(), name) != names.end()) continue;
      Report("changeable", "names \"{}\", which is no hyperparameter. Choices: {}.", name,
             fmt::join(names, ", "));
    }
  }

  void CheckWarmup() {
    Count("warmup_iter", schedule_.warmup_iter, 0);
    Count("warmup_epochs", schedule_.warmup_epochs, 0);
    Count("iterations_per_epoch", schedule_.iterations_per_epoch, 0);
    Number("warmup_start_lr", schedule_.warmup_start_lr, kNotNegative);
    if (schedule_.warmup_iter > 0 && schedule_.warmup_epochs > 0) {
      Report("warmup_epochs", "is {}, but warmup_iter is set too. Keep one of them.",
             schedule_.warmup_epochs);
    }
    const int64_t most =
        std::numeric_limits<int64_t>::max() / std::max<int64_t>(schedule_.iterations_per_epoch, 1);
    if (schedule_.warmup_epochs > most) {
      Report("warmup_epochs", "is {}, but must be {} or less.", schedule_.warmup_epochs, most);
    }
  }

  void CheckPolicy() {
    // A negative gamma is the only way to make a sigmoid fall.
    Number("gamma", schedule_.gamma, schedule_.lr_policy == Policy::kSigmoid ? kFinite : kNotNegative);
    Number("power", schedule_.power, schedule_.lr_policy == Policy::kPoly ? kNotNegative : kFinite);
    Number("eta_min", schedule_.eta_min, kNotNegative);
    Count("average_loss", schedule_.average_loss, 1);
    switch (schedule_.lr_policy) {
      case Policy::kFixed:
      case Policy::kExp:
      case Policy::kInv:
        return;
      case Policy::kStep:
      case Policy::kSigmoid:
        return NeededByPolicy("stepsize", schedule_.stepsize);
      case Policy::kPoly:
        return NeededByPolicy("max_iter", schedule_.max_iter);
      case Policy::kMultistep:
        return CheckMultistep();
      case Policy::kPlateau:
        if (schedule_.plateau_winsize.empty())
          Report("plateau_winsize", "is missing, but lr_policy \"plateau\" needs one for each drop.");
        if (schedule_.average_loss > kLongestLossWindow) {
          Report("average_loss", "is {}, but lr_policy \"plateau\" allows at most {}.",
                 schedule_.average_loss, kLongestLossWindow);
        }
        return Counts("plateau_winsize", schedule_.plateau_winsize, 1);
      case Policy::kMultifixed:
        return CheckMultifixed();
      case Policy::kPclDnn:
        return CheckPclDnn();
      case Policy::kCosine:
        if (schedule_.t_max != 0 || schedule_.max_iter < 1) NeededByPolicy("T_max", schedule_.t_max);
        return;
      case Policy::kCosineRestarts:
        NeededByPolicy("T_0", schedule_.t_0);
        return NeededByPolicy("T_mult", schedule_.t_mult);
    }
  }

  void CheckMultistep() {
    Counts("stepvalue", schedule_.stepvalue, 0);
    Counts("step_values", schedule_.step_values, 0);
    if (!schedule_.stepvalue.empty() && !schedule_.step_values.empty()) {
      Report("step_values", "is set, but so is stepvalue. Keep one of them.");
    }
  }

  void CheckIncreasing(std::string_view field, const std::vector<int64_t>& values) {
    const auto at = std::adjacent_find(values.begin(), values.end(), std::greater_equal<>());
    if (at != values.end()) Report(field, "has {} after {}, but must increase.", at[1], at[0]);
  }

  void CheckSameLength(std::string_view field, size_t length, std::string_view other, size_t other_length) {
    if (length == other_length) return;
    Report(field, "has {} entries, but needs one for each of the {} in {}.", length, other_length, other);
  }

  void CheckMultifixed() {
    if (schedule_.stageiter.empty())
      Report("stageiter", "is missing, but lr_policy \"multifixed\" needs one for each stage.");
    CheckSameLength("stagelr", schedule_.stagelr.size(), "stageiter", schedule_.stageiter.size());
    for (const double rate : schedule_.stagelr) Number("stagelr", rate, kNotNegative);
    Counts("stageiter", schedule_.stageiter, 0);
    CheckIncreasing("stageiter", schedule_.stageiter);
  }

  void CheckPclDnn() {
    const std::vector<int64_t>& epochs = schedule_.lr_change_epochs;
    if (epochs.empty())
      return Report("lr_change_epochs", "is missing, but lr_policy \"pcl_dnn\" needs it, starting with 0.");
    if (epochs[0] != 0) Report("lr_change_epochs", "starts with {}, but must start with 0.", epochs[0]);
    CheckIncreasing("lr_change_epochs", epochs);
    CheckSameLength("learning_rate", schedule_.epoch_learning_rate.size(), "lr_change_epochs", epochs.size());
    CheckSameLength("momentum", schedule_.epoch_momentum.size(), "lr_change_epochs", epochs.size());
    CheckSameLength("weight_decay", schedule_.epoch_weight_decay.size(), "lr_change_epochs", epochs.size());
    for (const double rate : schedule_.epoch_learning_rate) Number("learning_rate", rate, kNotNegative);
    for (const double momentum : schedule_.epoch_momentum) CheckMomentum(momentum);
    for (const double decay : schedule_.epoch_weight_decay) Number("weight_decay", decay, kNotNegative);
  }

  const SolverConfig& config_;
  const Hyperparameters& hyper_;
  const ScheduleConfig& schedule_;
  const RuleInfo& rule_;
  std::vector<ConfigProblem> problems_;
};

}  // namespace

std::vector<ConfigProblem> Validate(const SolverConfig& config) { return Validator(config).Run(); }

void ValidateOrThrow(const SolverConfig& config) {
  std::string lines;
  for (const ConfigProblem& problem : Validate(config))
    lines += (lines.empty() ? "" : "\n") + problem.message;
  if (!lines.empty()) throw InputError(lines);
}

}  // namespace numagrad
