#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "solver/error.h"
#include "solver/simd/bf16.h"
#include "solver/solver_node.h"

namespace numagrad {

inline void PrintTo(Isa isa, std::ostream* out) { *out << Name(isa); }
inline void PrintTo(Precision precision, std::ostream* out) { *out << Name(precision); }

}  // namespace numagrad

namespace numagrad::testing {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Values = std::vector<float>;
using Tensors = std::vector<Values>;

inline constexpr Precision kAllPrecisions[] = {Precision::kFp32, Precision::kMixed, Precision::kSplit,
                                               Precision::kCompact};

// Any shape of machine on the calling thread. Workers take their turns last to first.
class TurnTakers final : public Workers {
 public:
  explicit TurnTakers(std::vector<int> threads) : threads_(std::move(threads)) {}

  int domains() const override { return static_cast<int>(threads_.size()); }
  int threads(int domain) const override { return threads_[domain]; }
  void Run(FunctionRef<void(Worker)> job) override;
  Buffer Allocate(int /*domain*/, size_t bytes) override { return Buffer(bytes, /*huge_pages=*/false); }

  int passes() const { return passes_; }

 private:
  std::vector<int> threads_;
  int passes_ = 0;
};

// Floats or their bf16 roundings, between guard bytes, `shift` elements past a cache line's start.
class GuardedArray {
 public:
  GuardedArray(const Values& values, bool bf16, int shift = 0);
  GuardedArray(GuardedArray&&) = default;

  void* data() { return &bytes_[start_]; }
  Values values() const;
  bool GuardsIntact() const;

 private:
  bool bf16_;
  size_t size_;
  std::vector<uint8_t> bytes_;
  size_t start_;
};

struct Layout {
  std::vector<int> threads = {1};
  int replicas = 1;
  int shift = 0;
  SolverOptions options;
  Workers* workers = nullptr;     // In place of `threads`.
  std::vector<TensorSpec> specs;  // The start of each tensor's spec, for multipliers and the like.
};

// A solver with its tensors.
class TestSolver {
 public:
  TestSolver(const SolverConfig& config, const Tensors& weights, const Layout& layout = {});

  // One gradient for each tensor and source. An empty one stands for null.
  StepResult Step(const Tensors& gradients, StepInput input = {});

  SolverNode& node() { return node_; }
  const TurnTakers& turn_takers() const { return turn_takers_; }
  Values Master(int tensor = 0) const;
  Values State(std::string_view slot, int tensor = 0) const;
  Values Weights(int tensor = 0, int replica = 0) const { return weights_[tensor][replica].values(); }

  // The bits of every master, state slot and step count. Checks that replicas agree and guards are intact.
  std::vector<uint32_t> AllBits() const;

 private:
  int shift_;
  TurnTakers turn_takers_;
  SolverNode node_;
  std::vector<std::vector<GuardedArray>> weights_;
};

// Every rule, and every option that picks another loop, with settings under which each term matters.
struct RuleCase {
  std::string name;
  SolverConfig config;
};
const std::vector<RuleCase>& RuleCases();
inline void PrintTo(const RuleCase& rule, std::ostream* out) { *out << rule.name; }
inline std::string CaseName(const ::testing::TestParamInfo<RuleCase>& info) { return info.param.name; }

SolverConfig Config(Rule rule, double base_lr, Precision precision = Precision::kFp32);
SolverConfig InPrecision(SolverConfig config, Precision precision);

// In (-1, 1), and exact in bf16, so that every precision starts from the same numbers.
Tensors RandomTensors(const std::vector<int64_t>& sizes, uint64_t seed);

// A few steps on random gradients, from random weights.
std::vector<uint32_t> Solve(const SolverConfig& config, const std::vector<int64_t>& sizes,
                            const Layout& layout, int steps = 3);

std::vector<uint32_t> BitsOf(const Values& values);

// Equal within a few float roundings of numbers near 1.
inline auto AreNear(const Values& want) { return ::testing::Pointwise(::testing::FloatNear(1e-6F), want); }

// The message of the InputError that `call` throws; empty if it throws none.
std::string Refusal(FunctionRef<void()> call);

#define SKIP_WITHOUT_ISA(isa) \
  if ((isa) > ::numagrad::BestIsa()) GTEST_SKIP() << "this CPU cannot run " << ::numagrad::Name(isa)

inline auto EveryIsa() { return ::testing::Values(Isa::kPortable, Isa::kAvx2, Isa::kAvx512); }

}  // namespace numagrad::testing
