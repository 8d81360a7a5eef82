#include "solver/solver_config.h"

#include <array>

#include "solver/names.h"
#include "solver/rules/table.h"

namespace numagrad {
namespace {

constexpr auto kPolicyNames =
    std::to_array<std::string_view>({"fixed", "step", "exp", "inv", "poly", "sigmoid", "multistep", "plateau",
                                     "multifixed", "pcl_dnn", "cosine", "cosine_restarts"});

constexpr auto kPrecisionNames = std::to_array<std::string_view>({"fp32", "mixed", "split", "compact"});

constexpr auto kNumberFields = std::to_array<NumberField>({
    {"base_lr", &Hyperparameters::base_lr},
    {"momentum", &Hyperparameters::momentum},
    {"momentum2", &Hyperparameters::momentum2},
    {"rms_decay", &Hyperparameters::rms_decay},
    {"delta", &Hyperparameters::delta},
    {"weight_decay", &Hyperparameters::weight_decay},
    {"dampening", &Hyperparameters::dampening},
    {"lr_decay", &Hyperparameters::lr_decay},
    {"initial_accumulator_value", &Hyperparameters::initial_accumulator_value},
    {"norm_coefficient_post", &Hyperparameters::norm_coefficient_post},
    {"max_weight_norm", &Hyperparameters::max_weight_norm},
    {"local_gw_ratio", &Hyperparameters::local_gw_ratio},
});

constexpr auto kFlagFields = std::to_array<FlagField>({
    {"maximize", &Hyperparameters::maximize},
    {"momentum_correction", &Hyperparameters::momentum_correction},
    {"nesterov", &Hyperparameters::nesterov},
    {"centered", &Hyperparameters::centered},
    {"amsgrad", &Hyperparameters::amsgrad},
    {"bias_correction", &Hyperparameters::bias_correction},
    {"epsilon_after_bias_correction", &Hyperparameters::epsilon_after_bias_correction},
    {"decoupled_weight_decay", &Hyperparameters::decoupled_weight_decay},
});

}  // namespace

std::span<const std::string_view> PolicyNames() { return kPolicyNames; }
std::span<const std::string_view> PrecisionNames() { return kPrecisionNames; }

std::string_view Name(Rule rule) { return Describe(rule).name; }
std::string_view Name(Policy policy) { return kPolicyNames.at(static_cast<size_t>(policy)); }
std::string_view Name(Precision precision) { return kPrecisionNames.at(static_cast<size_t>(precision)); }

std::optional<Rule> ParseRule(std::string_view name) { return FindName<Rule>(name, RuleNames()); }
std::optional<Precision> ParsePrecision(std::string_view name) {
  return FindName<Precision>(name, kPrecisionNames);
}

std::span<const NumberField> NumberFields() { return kNumberFields; }
std::span<const FlagField> FlagFields() { return kFlagFields; }

SolverConfig DefaultConfig(Rule rule) { return {.rule = rule, .hyper = Describe(rule).defaults}; }

}  // namespace numagrad
