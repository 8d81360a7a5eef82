// The solver's promises of speed and size, each as a ratio of two things measured in turns.
//
//   solver_bench [limit|memory|tensors|scaling|denormals|huge]...     default: all but huge, which needs 9 GB

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <fstream>
#include <string_view>
#include <vector>

#include "solver/bench/step_bench.h"
#include "solver/bench/timing.h"
#include "solver/error.h"
#include "solver/numa/teams.h"
#include "solver/simd/bf16.h"

namespace numagrad {
namespace {

constexpr int kRounds = 15;
constexpr int64_t kMillion = 1'000'000;
constexpr Precision kPrecisionsInOrder[] = {Precision::kFp32, Precision::kMixed, Precision::kSplit,
                                            Precision::kCompact};

WorkloadSpec Spec(Rule rule, Precision precision, int64_t parameters, int64_t tensors = 1) {
  return {.config = TypicalConfig(rule, precision), .parameters = parameters, .tensors = tensors};
}

std::string Label(const WorkloadSpec& spec) {
  return fmt::format("  {:8}{:8}", Name(spec.config.rule), Name(spec.config.precision));
}

void Compare(const WorkloadSpec& spec, Workload& first, Workload& second, int rounds = kRounds) {
  const std::vector<double> ms = MedianMilliseconds({[&] { first.Step(); }, [&] { second.Step(); }}, rounds);
  fmt::print("{}{:8.3f} ms over {:7.3f} ms = {:.2f}\n", Label(spec), ms[0], ms[1], ms[0] / ms[1]);
}

void Limit(Workers& workers) {
  fmt::print("Momentum SGD on 100M parameters, over the best plain loop\n");
  for (const Precision precision : kPrecisionsInOrder) {
    const WorkloadSpec spec = Spec(Rule::kSgd, precision, 100 * kMillion);
    const StepTiming timing = TimeStep({spec, kRounds}, workers);
    fmt::print("{}{:6.1f} ms, {:.1f} GB/s over {:.1f} GB/s ({}) = {:.2f}\n", Label(spec), timing.median_ms,
               timing.gb_per_s, timing.limit_gb_per_s, timing.limit_loop, timing.limit_fraction());
  }
}

double ResidentBytes() {
  double mapped = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * static_cast<double>(sysconf(_SC_PAGESIZE));
}

void Memory(Workers& workers) {
  fmt::print(
      "Resident memory for 100M parameters in 1,000 tensors, over weights, gradients, masters and state\n");
  for (const Precision precision : kPrecisionsInOrder) {
    const WorkloadSpec spec = Spec(Rule::kSgd, precision, 100 * kMillion, 1000);
    const double before = ResidentBytes();
    Workload workload(spec, workers);
    workload.Step();
    const double needed =
        static_cast<double>(spec.parameters) * BytesHeldPerParameter(spec, workers.domains());
    fmt::print("{}{:.3f}\n", Label(spec), (ResidentBytes() - before) / needed);
  }
}

void ManyTensors(Workers& workers) {
  fmt::print("10,000 tensors of 1,000 elements, over one tensor of 10M\n");
  for (const Rule rule : {Rule::kSgd, Rule::kAdamW}) {
    for (const Precision precision : kPrecisionsInOrder) {
      Workload many(Spec(rule, precision, 10 * kMillion, 10'000), workers);
      Workload one(Spec(rule, precision, 10 * kMillion), workers);
      Compare(Spec(rule, precision, 0), many, one);
    }
  }
}

void Scaling(Workers& workers) {
  fmt::print("400M parameters, over 40M\n");
  for (const Precision precision : {Precision::kFp32, Precision::kMixed}) {
    Workload large(Spec(Rule::kSgd, precision, 400 * kMillion), workers);
    Workload small(Spec(Rule::kSgd, precision, 40 * kMillion), workers);
    Compare(Spec(Rule::kSgd, precision, 0), large, small);
  }
}

void Denormals(Workers& workers) {
  fmt::print(
      "After 2,000 steps of zero gradients, in which momentum decays past 1e-38, over ordinary gradients\n");
  for (const Rule rule : {Rule::kSgd, Rule::kAdam}) {
    WorkloadSpec spec = Spec(rule, Precision::kFp32, kMillion);
    spec.config.hyper.weight_decay = 0;
    spec.config.hyper.momentum2 = 0.9;
    Workload idle(spec, workers);
    Workload busy(spec, workers);
    idle.Step();
    idle.ZeroGradients();
    for (int step = 0; step < 2000; ++step) idle.Step();
    Compare(spec, idle, busy);
  }
}

// Exact in bf16: the gradient is 2 but for a last 4, and the rate 1/2.
void Huge(Workers& workers) {
  constexpr int64_t kSize = (int64_t{1} << 31) + 17;
  constexpr Bf16 kTwo = 0x4000, kFour = 0x4080, kMinusOne = 0xbf80, kMinusTwo = 0xc000;
  const Buffer weights(kSize * sizeof(Bf16));
  const Buffer gradient(kSize * sizeof(Bf16));
  std::fill_n(gradient.as<Bf16>(), kSize, kTwo);
  gradient.as<Bf16>()[kSize - 1] = kFour;

  SolverNode solver({.precision = Precision::kCompact, .hyper = {.base_lr = 0.5}}, workers,
                    {.measure_gradient_norm = true});
  solver.AddTensors({{.name = "huge", .size = kSize, .weights = {weights.data()}}});
  const void* const pointers[] = {gradient.data()};
  const double norm = solver.Step({pointers}).gradient_norm.value_or(0);

  const int64_t right = std::count(weights.as<Bf16>(), weights.as<Bf16>() + kSize - 1, kMinusOne) +
                        (weights.as<Bf16>()[kSize - 1] == kMinusTwo ? 1 : 0);
  const double expected_norm = std::sqrt(4.0 * (kSize - 1) + 16);
  fmt::print("2^31 + 17 elements: {} of {} weights right; norm {}, expected {}\n", right, kSize, norm,
             expected_norm);
  if (right != kSize || norm != expected_norm) throw Error("the step was wrong");
}

struct Benchmark {
  std::string_view name;
  void (*run)(Workers& workers);
};
constexpr Benchmark kBenchmarks[] = {{"limit", Limit},     {"memory", Memory},       {"tensors", ManyTensors},
                                     {"scaling", Scaling}, {"denormals", Denormals}, {"huge", Huge}};

void RunBenchmarks(std::vector<std::string_view> names) {
  if (names.empty()) names = {"limit", "memory", "tensors", "scaling", "denormals"};
  Notices notices([](const std::string& text) { fmt::print(stderr, "{}\n", text); });
  Teams teams(Topology::Detect(), {}, notices);
  for (const std::string_view name : names) {
    const auto* found = std::find_if(std::begin(kBenchmarks), std::end(kBenchmarks),
                                     [&](const Benchmark& b) { return b.name == name; });
    if (found == std::end(kBenchmarks)) {
      throw InputError(
          fmt::format("\"{}\" is unknown. Choices: limit, memory, tensors, scaling, denormals, huge.", name));
    }
    teams.RunOnFirstRoot([&] { found->run(teams); });
  }
}

}  // namespace
}  // namespace numagrad

int main(int argc, char** argv) {
  try {
    numagrad::RunBenchmarks({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
