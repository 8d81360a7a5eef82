#include <algorithm>
#include <cmath>

#include "solver/exact_sum.h"
#include "tests/solver/rig.h"

namespace numagrad::testing {
namespace {

double MeasuredNorm(const Values& gradient) {
  TestSolver solver(Config(Rule::kSgd, 0), {Values(gradient.size())},
                    {.options = {.measure_gradient_norm = true}});
  return solver.Step({gradient}).gradient_norm.value();
}

TEST(Norm, OfAHundredMillionSmallValuesDoesNotDrift) {
  constexpr int64_t kSize = 100'000'000;
  const Buffer weights(kSize * sizeof(Bf16));
  const Buffer gradient(kSize * sizeof(float));
  const Values chunk(kSize / 1000, 0.001F);
  for (int64_t i = 0; i < 1000; ++i)
    std::copy(chunk.begin(), chunk.end(), gradient.as<float>() + i * chunk.size());
  TurnTakers workers({1});
  SolverNode solver(Config(Rule::kSgd, 0, Precision::kCompact), workers, {.measure_gradient_norm = true});
  solver.AddTensors({{.size = kSize, .weights = {weights.data()}, .fp32_gradients = true}});
  const void* const gradients[] = {gradient.data()};
  EXPECT_NEAR(solver.Step({gradients}).gradient_norm.value(), 10, 10 * 1e-6);
}

TEST(Norm, NeitherOverflowsNorUnderflows) {
  EXPECT_EQ(MeasuredNorm({1e20F, 1, 1}), double{1e20F});
  EXPECT_EQ(MeasuredNorm(Values(4, 0x1p127F)), 0x1p128);
  EXPECT_EQ(MeasuredNorm(Values(4, 0x1p-126F)), 0x1p-125);
}

TEST(Norm, HoldsSixDigitsAtEveryScale) {
  for (int exponent = -120; exponent <= 120; exponent += 5) {
    Values gradient = RandomTensors({5003}, exponent + 120)[0];
    double squares = 0;
    for (float& value : gradient) {
      value = std::ldexp(1 + std::abs(value), exponent);
      squares += double{value} * value;
    }
    EXPECT_NEAR(MeasuredNorm(gradient) / std::sqrt(squares), 1, 3e-7) << exponent;
  }
}

TEST(Norm, ClippingAHugeGradientKeepsItsDirection) {
  SolverConfig config = Config(Rule::kSgd, 1);
  config.clip_gradients = 1;
  config.skip_nonfinite = true;
  TestSolver solver(config, {{0, 0, 0}});
  EXPECT_FALSE(solver.Step({{1e20F, 1, 1}}).skipped);
  EXPECT_THAT(solver.Master(), AreNear({-1, 0, 0}));
}

TEST(ExactSum, KeepsWhatAddingDoublesWouldLose) {
  ExactSum sum;
  sum.Add(0x1p53);
  for (int i = 0; i < 10; ++i) sum.Add(1);
  EXPECT_EQ(sum.Value(), 0x1p53 + 10);
  for (const double extreme : {0x1p-298, 0x1.fffffffffffffp299}) {
    ExactSum alone;
    alone.Add(extreme);
    EXPECT_EQ(alone.Value(), extreme);
  }
}

class NonFinite : public ::testing::TestWithParam<RuleCase> {};

TEST_P(NonFinite, OneValueAnywhereSkipsTheWholeStep) {
  for (const Precision precision : kAllPrecisions) {
    SolverConfig config = InPrecision(GetParam().config, precision);
    config.skip_nonfinite = true;
    TestSolver solver(
        config, RandomTensors({200, 3}, 0),
        {.threads = {1, 2}, .replicas = 2, .options = {.gradient_sources = 2, .block_size = 64}});
    const Tensors good = RandomTensors({200, 200, 3, 3}, 1);
    ASSERT_FALSE(solver.Step(good).skipped);
    const std::vector<uint32_t> before = solver.AllBits();
    for (const auto& [source, element] : {std::pair(0, 0), std::pair(1, 199), std::pair(3, 2)}) {
      Tensors bad = good;
      bad[source][element] = source == 1 ? NAN : -INFINITY;
      EXPECT_TRUE(solver.Step(bad).skipped);
    }
    EXPECT_TRUE(solver.AllBits() == before) << Name(precision);
    EXPECT_FALSE(solver.Step(good).skipped);
  }
}

INSTANTIATE_TEST_SUITE_P(EveryRule, NonFinite, ::testing::ValuesIn(RuleCases()), CaseName);

int PassesOfAStep(Rule rule, bool clip, bool check) {
  SolverConfig config = Config(rule, 1);
  config.clip_gradients = clip ? 1 : -1;
  config.skip_nonfinite = check;
  TestSolver solver(config, {{1}});
  const int before = solver.turn_takers().passes();
  solver.Step({{2}});
  return solver.turn_takers().passes() - before;
}

TEST(Passes, NormsAndTheCheckShareOne) {
  EXPECT_EQ(PassesOfAStep(Rule::kAdamW, /*clip=*/false, /*check=*/false), 1);
  EXPECT_EQ(PassesOfAStep(Rule::kAdamW, /*clip=*/true, /*check=*/true), 2);
  EXPECT_EQ(PassesOfAStep(Rule::kLars, /*clip=*/true, /*check=*/true), 2);
  EXPECT_EQ(PassesOfAStep(Rule::kLamb, /*clip=*/false, /*check=*/true), 2);
}

TEST(Passes, AfterTheNormsNoSourceIsReadAgain) {
  Values weights(100);
  Tensors sources = {Values(100, 1), Values(100, 2)};
  SolverConfig config = Config(Rule::kSgd, 1);
  config.skip_nonfinite = true;
  TurnTakers workers({1, 1});
  // The hook runs between the two passes.
  const auto spoil = [&](std::span<double>) {
    for (Values& source : sources) std::fill(source.begin(), source.end(), NAN);
  };
  SolverNode solver(config, workers,
                    {.gradient_sources = 2, .block_size = 64, .sum_across_processes = spoil});
  solver.AddTensors({{.size = 100, .weights = {weights.data()}}});
  const void* const gradients[] = {sources[0].data(), sources[1].data()};
  solver.Step({gradients});
  EXPECT_EQ(weights, Values(100, -3));
}

TEST(LossScale, HalvesAtASkipAndDoublesAfterAGoodWindow) {
  SolverConfig config = Config(Rule::kSgd, 1);
  config.loss_scale = 8;
  config.dynamic_loss_scale = true;
  config.loss_scale_window = 2;
  TestSolver solver(config, {{0}});
  Values scales;
  for (const float gradient : {1.0F, INFINITY, 1.0F, 1.0F, 1.0F}) {
    solver.Step({{gradient * static_cast<float>(solver.node().loss_scale())}});
    scales.push_back(static_cast<float>(solver.node().loss_scale()));
  }
  EXPECT_THAT(scales, ElementsAre(8, 4, 4, 8, 8));
  EXPECT_THAT(solver.Master(), ElementsAre(-4));
}

}  // namespace
}  // namespace numagrad::testing
