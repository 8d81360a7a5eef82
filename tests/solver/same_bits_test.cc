#include <rapidcheck.h>

#include <algorithm>
#include <barrier>
#include <thread>

#include "solver/numa/teams.h"
#include "tests/solver/rig.h"

namespace numagrad::testing {
namespace {

class IsaAgreement : public ::testing::TestWithParam<Isa> {};

// Small, because it also runs under an emulator.
TEST_P(IsaAgreement, EveryRuleAndPrecisionGivesThePortableBits) {
  SKIP_WITHOUT_ISA(GetParam());
  for (const RuleCase& rule : RuleCases()) {
    for (const Precision precision : kAllPrecisions) {
      const auto solve = [&](Isa isa) {
        const SolverOptions options = {.gradient_sources = 2,
                                       .isa = isa,
                                       .streaming_stores = StreamingStores::kOn,
                                       .notice_edits = rule.config.hyper.amsgrad};
        return Solve(InPrecision(rule.config, precision), {101, 19}, {.replicas = 2, .options = options});
      };
      EXPECT_TRUE(solve(GetParam()) == solve(Isa::kPortable)) << rule.name << ", " << Name(precision);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Vector, IsaAgreement, ::testing::Values(Isa::kAvx2, Isa::kAvx512),
                         ::testing::PrintToStringParamName());

class SameBits : public ::testing::TestWithParam<RuleCase> {};

TEST_P(SameBits, OnOneTwoAndThreeShards) {
  for (const Precision precision : kAllPrecisions) {
    const auto solve = [&](const std::vector<int>& threads) {
      const Layout layout = {.threads = threads,
                             .replicas = static_cast<int>(threads.size()),
                             .options = {.gradient_sources = 3, .block_size = 64}};
      return Solve(InPrecision(GetParam().config, precision), {1, 700, 0, 17}, layout);
    };
    const std::vector<uint32_t> whole = solve({1});
    EXPECT_TRUE(solve({1, 1}) == whole) << Name(precision);
    EXPECT_TRUE(solve({3, 1, 2}) == whole) << Name(precision);
  }
}

TEST_P(SameBits, InSplitAsInMixedAndFp32) {
  const auto masters = [&](Precision precision) {
    TestSolver solver(InPrecision(GetParam().config, precision), RandomTensors({300}, 0));
    for (int step = 1; step <= 8; ++step) solver.Step(RandomTensors({300}, step));
    return BitsOf(solver.Master());
  };
  EXPECT_TRUE(masters(Precision::kSplit) == masters(Precision::kMixed));
  EXPECT_TRUE(masters(Precision::kFp32) == masters(Precision::kMixed));
}

TEST_P(SameBits, WhetherHyperparametersAreConstantOrChangeable) {
  const auto masters = [&](bool changeable) {
    SolverConfig config = GetParam().config;
    for (const NumberField& field : NumberFields()) {
      if (changeable) config.changeable.emplace_back(field.name);
    }
    TestSolver solver(config, RandomTensors({40}, 0));
    for (int step = 1; step <= 3; ++step) solver.Step(RandomTensors({40}, step));
    return BitsOf(solver.Master());
  };
  EXPECT_EQ(masters(true), masters(false));
}

TEST_P(SameBits, AfterAResumeOnOtherShards) {
  const std::vector<int64_t> sizes = {200, 7};
  for (const Precision precision : kAllPrecisions) {
    const SolverConfig config = InPrecision(GetParam().config, precision);
    TestSolver unbroken(config, RandomTensors(sizes, 0), {.options = {.block_size = 64}});
    for (int step = 1; step <= 2; ++step) unbroken.Step(RandomTensors(sizes, step));

    TestSolver resumed(config, RandomTensors(sizes, 9),
                       {.threads = {1, 2}, .replicas = 2, .options = {.block_size = 64}});
    for (int tensor = 0; tensor < 2; ++tensor) {
      resumed.node().WriteMaster(tensor, 0, unbroken.Master(tensor));
      for (const std::string_view slot : unbroken.node().StateSlots(tensor)) {
        resumed.node().WriteState(tensor, slot, 0, unbroken.State(slot, tensor));
      }
      resumed.node().SetStepCount(tensor, unbroken.node().step_count(tensor));
    }
    resumed.node().SetProgress(unbroken.node().progress());

    for (TestSolver* solver : {&unbroken, &resumed}) solver->Step(RandomTensors(sizes, 3));
    EXPECT_TRUE(resumed.AllBits() == unbroken.AllBits()) << Name(precision);
  }
}

INSTANTIATE_TEST_SUITE_P(EveryRule, SameBits, ::testing::ValuesIn(RuleCases()), CaseName);

int Between(int least, int most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

void AnyLayoutGivesTheBitsOfOneThread() {
  SolverConfig config = RuleCases()[Between(0, static_cast<int>(RuleCases().size()) - 1)].config;
  config.precision = kAllPrecisions[Between(0, 3)];
  std::vector<int64_t> sizes(Between(1, 5));
  for (int64_t& size : sizes) size = Between(0, 1) == 0 ? Between(0, 40) : Between(0, 1500);

  const Layout plain = {.options = {.gradient_sources = Between(1, 3), .block_size = 64 * Between(1, 3)}};
  Layout layout = plain;
  layout.threads.resize(Between(1, 4));
  for (int& threads : layout.threads) threads = Between(1, 5);
  layout.replicas = Between(1, 4);
  layout.shift = Between(0, 31);
  layout.options.streaming_stores = Between(0, 1) == 0 ? StreamingStores::kOff : StreamingStores::kOn;
  if (Between(0, 1) == 0) {
    const int last_domain = static_cast<int>(layout.threads.size()) - 1;
    layout.specs = {{.homes = {{0, Between(0, last_domain)},
                               {Between(0, static_cast<int>(sizes[0])), Between(0, last_domain)}}}};
  }
  RC_ASSERT(Solve(config, sizes, layout) == Solve(config, sizes, plain));
}

TEST(SameBitsProperty, AnySizesShardsHomesAlignmentAndStores) {
  rc::detail::TestParams params;
  params.seed = 20;
  params.maxSuccess = 300;
  const rc::detail::TestResult result =
      rc::detail::checkTestable(AnyLayoutGivesTheBitsOfOneThread, rc::detail::TestMetadata(), params);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

TEST(SameBitsOnTeams, ThreadsThatRunAtOnceGiveTheBitsOfOne) {
  Notices notices;
  Teams teams(Topology::Synthetic("numa:3 core:2 pu:1"), {}, notices);
  ASSERT_EQ(teams.domains(), 3);
  for (const Rule rule : {Rule::kNesterov, Rule::kLars, Rule::kLamb}) {
    for (const Precision precision : kAllPrecisions) {
      SolverConfig config = Config(rule, 0.1, precision);
      config.hyper.momentum = 0.9;
      config.clip_gradients = 1;
      const SolverOptions options = {.gradient_sources = 3, .streaming_stores = StreamingStores::kOn};
      EXPECT_TRUE(Solve(config, {1, 17, 30'001}, {.replicas = 3, .options = options, .workers = &teams}) ==
                  Solve(config, {1, 17, 30'001}, {.options = options}))
          << Name(rule) << ", " << Name(precision);
    }
  }
}

// Two "processes" hold elements [0, 77) and [77, 200) of one tensor.
Values SolveInTwoSlices(const SolverConfig& config) {
  constexpr int64_t kCuts[] = {0, 77, 200};
  std::barrier meeting(2);
  std::vector<double> posted[2];
  Values whole(200);
  const auto run = [&](int rank) {
    const auto slice = [&](uint64_t seed) {
      const Values all = RandomTensors({200}, seed)[0];
      return Tensors{Values(all.begin() + kCuts[rank], all.begin() + kCuts[rank + 1])};
    };
    Layout layout = {.specs = {{.id = 0, .offset = kCuts[rank]}}};
    layout.options.sum_across_processes = [&](std::span<double> sums) {
      posted[rank].assign(sums.begin(), sums.end());
      meeting.arrive_and_wait();
      std::transform(posted[0].begin(), posted[0].end(), posted[1].begin(), sums.begin(), std::plus<>());
      meeting.arrive_and_wait();
    };
    TestSolver solver(config, slice(0), layout);
    for (int step = 1; step <= 3; ++step) solver.Step(slice(step));
    solver.node().ReadMaster(0, 0, std::span(whole).subspan(kCuts[rank], kCuts[rank + 1] - kCuts[rank]));
  };
  std::thread other(run, 1);
  run(0);
  other.join();
  return whole;
}

TEST(Slices, NormsAndStochasticRoundingAreThoseOfTheWholeTensor) {
  for (const Rule rule : {Rule::kAdamW, Rule::kLars, Rule::kLamb}) {
    SolverConfig config = Config(rule, 0.1, Precision::kCompact);
    config.clip_gradients = 1;
    TestSolver whole(config, RandomTensors({200}, 0));
    for (int step = 1; step <= 3; ++step) whole.Step(RandomTensors({200}, step));
    // The sums differ in a double's last bits, which rounding the step's constants to float removes.
    EXPECT_EQ(SolveInTwoSlices(config), whole.Master()) << Name(rule);
  }
}

}  // namespace
}  // namespace numagrad::testing
