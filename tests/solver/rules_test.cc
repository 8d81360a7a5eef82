#include <cmath>

#include "tests/solver/rig.h"

namespace numagrad::testing {
namespace {

// The weight after each of two steps, from 1, on gradients 3 and then 4.
Values TwoSteps(const SolverConfig& config) {
  TestSolver solver(config, {{1}});
  solver.Step({{3}});
  const float first = solver.Master()[0];
  solver.Step({{4}});
  return {first, solver.Master()[0]};
}

SolverConfig WithMomentum(Rule rule, double base_lr, double momentum) {
  SolverConfig config = Config(rule, base_lr);
  config.hyper.momentum = momentum;
  return config;
}

SolverConfig WithoutEpsilon(SolverConfig config) {
  config.hyper.delta = 0;
  return config;
}

SolverConfig HalvingEachStep(SolverConfig config) {
  config.schedule = {.lr_policy = Policy::kExp, .gamma = 0.5};
  return config;
}

TEST(Sgd, KeepsTheRateInItsHistory) {
  // h = 0.75; h = 0.375 + 0.125 * 4.
  EXPECT_THAT(TwoSteps(HalvingEachStep(WithMomentum(Rule::kSgd, 0.25, 0.5))), ElementsAre(0.25, -0.625));
}

TEST(Momentum, KeepsTheRateOutOfItsBuffer) {
  // v = 3; v = 1.5 + 4, at rate 0.125.
  EXPECT_THAT(TwoSteps(HalvingEachStep(WithMomentum(Rule::kMomentum, 0.25, 0.5))),
              ElementsAre(0.25, -0.4375));
}

TEST(Momentum, DampsWithoutMomentumWhereTorchSgdDoesNot) {
  SolverConfig config = Config(Rule::kMomentum, 0.25);
  config.hyper.dampening = 0.5;
  EXPECT_THAT(TwoSteps(config), ElementsAre(0.25, -0.25));
  config.rule = Rule::kTorchSgd;
  EXPECT_THAT(TwoSteps(config), ElementsAre(0.25, -0.75));
}

TEST(Nesterov, OvershootsAlongTheNewHistory) {
  // 1.5 * 0.75; then h = 1.375, and 1.5 * 1.375 - 0.5 * 0.75.
  EXPECT_THAT(TwoSteps(WithMomentum(Rule::kNesterov, 0.25, 0.5)), ElementsAre(-0.125, -1.8125));
}

TEST(SgdMc, RescalesItsHistoryInWarmupOnly) {
  SolverConfig config = WithMomentum(Rule::kSgdMc, 0.75, 0.5);
  config.schedule = {.warmup_iter = 2, .warmup_start_lr = 0.25};
  TestSolver solver(config, {{0}});
  solver.Step({{1}});
  solver.Step({{0}});  // The rate doubles, which undoes the momentum of one half.
  EXPECT_THAT(solver.State("history"), ElementsAre(0.25));
  solver.Step({{0}});
  EXPECT_THAT(solver.State("history"), ElementsAre(0.125));
}

TEST(AdaGrad, DividesByTheRootOfAllSquares) {
  EXPECT_THAT(TwoSteps(WithoutEpsilon(Config(Rule::kAdaGrad, 0.5))), AreNear({0.5, 0.5 - 0.5 * 4 / 5}));
}

TEST(RmsProp, DividesByTheRootOfTheRunningSquare) {
  SolverConfig config = WithoutEpsilon(Config(Rule::kRmsProp, 0.25));
  config.hyper.rms_decay = 0.75;
  // s = 2.25; s = 1.6875 + 4.
  EXPECT_THAT(TwoSteps(config), AreNear({0.5, 0.5F - 1 / std::sqrt(5.6875F)}));
}

TEST(AdaDelta, PutsEpsilonUnderBothRoots) {
  SolverConfig config = WithMomentum(Rule::kAdaDelta, 1, 0.75);
  config.hyper.delta = 0.75;
  // d = 3 * sqrt(0.75 / 3), and u = 0.5625; then s = 5.6875.
  EXPECT_THAT(TwoSteps(config), AreNear({-0.5, -0.5F - 4 * std::sqrt(1.3125F / 6.4375F)}));
}

TEST(Adam, FirstStepMovesEachWeightByTheRateWhateverTheGradientSize) {
  TestSolver solver(WithMomentum(Rule::kAdam, 0.25, 0.9), {{2, 2, 2}});
  solver.Step({{300, -5, 0}});
  EXPECT_THAT(solver.Master(), AreNear({1.75, 2.25, 2}));
}

TEST(Adam, AddsEpsilonBeforeBiasCorrectionUnlessAsked) {
  SolverConfig config = Config(Rule::kAdam, 1);
  config.hyper.momentum2 = 0.75;
  config.hyper.delta = 3;
  EXPECT_FLOAT_EQ(TwoSteps(config)[0], 1 - 1.5F / (1.5F + 3));
  config.hyper.epsilon_after_bias_correction = true;
  EXPECT_FLOAT_EQ(TwoSteps(config)[0], 1 - 3.0F / (3 + 3));
}

TEST(AdamW, DecaysTheWeightAndNotTheMoments) {
  SolverConfig config = Config(Rule::kAdamW, 0.5);
  config.hyper.weight_decay = 0.5;
  TestSolver solver(config, {{4}});
  solver.Step({{0}});
  EXPECT_THAT(solver.Master(), ElementsAre(3));
  EXPECT_THAT(solver.State("exp_avg"), ElementsAre(0));
}

TEST(Sgd0, TakesTheLossScaleOutOfTheGradient) {
  SolverConfig config = Config(Rule::kSgd0, 0.5);
  config.hyper.dampening = 0.5;
  config.hyper.weight_decay = 1;
  config.loss_scale = 4;
  // wdsf0 = 0.75 and slr0 = 0.0625.
  EXPECT_THAT(TwoSteps(config), ElementsAre(0.5625, 0.171875));
}

TEST(Lars, ReplacesLrMultByItsRatioAndMovesAZeroTensorAtTheFullRate) {
  SolverConfig config = Config(Rule::kLars, 1);
  config.hyper.local_gw_ratio = 0.5;
  TestSolver solver(config, {{3, 4}, {0}}, {.specs = {{.lr_mult = 7}, {.lr_mult = 7}}});
  solver.Step({{0, 10}, {2}});
  EXPECT_THAT(solver.Master(0), ElementsAre(3, 1.5));
  EXPECT_THAT(solver.Master(1), ElementsAre(-2));
}

TEST(Lamb, MovesATensorByTheRateTimesItsCappedNorm) {
  // The first direction is the gradient's sign, here of norm 1.
  for (const auto& [cap, moved] : {std::pair(10.0, 2.5F), std::pair(2.0, 1.0F), std::pair(0.0, 0.5F)}) {
    SolverConfig config = Config(Rule::kLamb, 0.5);
    config.hyper.max_weight_norm = cap;
    TestSolver solver(config, {{3, 4}});
    solver.Step({{100, 0}});
    EXPECT_THAT(solver.Master(), AreNear({3 - moved, 4})) << cap;
  }
}

TEST(Decay, FollowsClippingAndIterSizeAndTakesBothMultipliers) {
  SolverConfig config = Config(Rule::kSgd, 1);
  config.hyper.weight_decay = 0.25;
  config.clip_gradients = 5;
  config.iter_size = 2;
  TestSolver solver(config, {{8}, {8}}, {.specs = {{.lr_mult = 0.5, .decay_mult = 2}, {.decay_mult = 0}}});
  EXPECT_EQ(solver.Step({{6}, {8}}).gradient_norm, 10);
  EXPECT_THAT(solver.Master(0), ElementsAre(8 - 0.5 * (1.5 + 4)));
  EXPECT_THAT(solver.Master(1), ElementsAre(8 - 2));
}

TEST(Decay, L1PullsBySignAndLeavesZeroAlone) {
  SolverConfig config = Config(Rule::kSgd, 1);
  config.hyper.weight_decay = 0.25;
  config.regularization_type = Regularization::kL1;
  TestSolver solver(config, {{8, -8, 0}});
  solver.Step({{0, 0, 0}});
  EXPECT_THAT(solver.Master(), ElementsAre(7.75, -7.75, 0));
}

}  // namespace
}  // namespace numagrad::testing
