#include "solver/operators.h"

#include <cmath>

#include "tests/solver/rig.h"

namespace numagrad::testing {
namespace {

float AfterAdamVarUpdate(double r1, double r2, std::optional<double> max_weight_norm) {
  Values var = {1};
  const Values updater = {2};
  ops::AdamVarUpdate({var}, {updater}, {r1}, {r2}, 0.5, max_weight_norm);
  return var[0];
}

TEST(Operators, AdamVarUpdateTakesSquaredNormsAndCapsTheWeights) {
  EXPECT_FLOAT_EQ(AfterAdamVarUpdate(3, 4, 0.1), 0.95F);
  EXPECT_EQ(AfterAdamVarUpdate(900, 4, std::nullopt), 1 - 15);
  EXPECT_EQ(AfterAdamVarUpdate(0, 4, 10), 0);
  EXPECT_EQ(AfterAdamVarUpdate(3, 0, 10), 0);
  EXPECT_EQ(AfterAdamVarUpdate(3, 4, 0), 0);
}

TEST(Operators, Sgd0AndDecayedAdagradMatchHandArithmetic) {
  Tensors vars = {{4}, {8, 0}};
  const Tensors grads = {{2}, {0, -2}};
  ops::Sgd0VarUpdate({vars[0], vars[1]}, {grads[0], grads[1]}, /*slr0=*/0.25, /*wdsf0=*/0.5);
  EXPECT_EQ(vars, (Tensors{{1.5}, {4, 0.5}}));

  Values moment = {4};
  ops::DecayedAdagrad({vars[0]}, {grads[0]}, {moment}, 0.5, {.epsilon = 2});
  EXPECT_THAT(moment, AreNear({4}));
  EXPECT_THAT(vars[0], AreNear({1.25}));
}

TEST(Operators, OnnxSkipsDampingAndBiasCorrectionAtCountZero) {
  const Values g = {2};
  for (const int t : {0, 1}) {
    Tensors arrays(5, Values{0});
    ops::Momentum(1, t, {arrays[0]}, {g}, {arrays[1]},
                  {.alpha = 0.5, .beta = 0.25, .nesterov = false, .norm_coefficient = 0});
    EXPECT_EQ(arrays[0][0], t == 0 ? -2 : -0.5);
    ops::Adam(1, t, {arrays[2]}, {g}, {arrays[3]}, {arrays[4]}, {.alpha = 0.75, .beta = 0.75, .epsilon = 0});
    EXPECT_EQ(arrays[2][0], t == 0 ? -0.5 : -1);
  }
}

TEST(Operators, PopXlsThreeMakeUpLambOnAnyWorkers) {
  constexpr int64_t kSize = 10'001;
  SolverConfig config = Config(Rule::kLamb, 0.1);
  config.hyper.weight_decay = 0.05;
  Values var = RandomTensors({kSize}, 0)[0];
  TestSolver solver(config, {var});
  Values mean(kSize), square(kSize), updater(kSize);
  TurnTakers workers({2, 1});
  for (int t = 1; t <= 3; ++t) {
    const Tensors gradient = RandomTensors({kSize}, t);
    solver.Step(gradient);
    ops::AdamUpdater({updater}, {var}, {gradient[0]}, {mean}, {square},
                     {.epsilon = 1e-6, .weight_decay = 0.05, .time_step = t}, {&workers});
    ops::AdamVarUpdate({var}, {updater}, ops::LambSquare({var}, {&workers}), ops::LambSquare({updater}), 0.1,
                       10, {&workers});
  }
  EXPECT_THAT(var, AreNear(solver.Master()));
}

TEST(Operators, BadArgumentsAreRefusedBeforeAnyWrite) {
  Tensors xs = {{1}, {1, 1}};
  Tensors hs = {{0}, {0}};
  const Tensors gs = xs;
  EXPECT_EQ(Refusal([&] {
              ops::Adagrad(1, 0, {xs[0], xs[1]}, {gs[0], gs[1]}, {hs[0], hs[1]});
            }),
            "adagrad: hs[1] has 1 elements, but its tensor has 2.");
  EXPECT_THAT(Refusal([&] { ops::Adagrad(1, 0, {xs[0]}, {}, {hs[0]}); }), HasSubstr("gs has 0 entries"));
  EXPECT_THAT(Refusal([&] { ops::Adagrad(NAN, 0, {xs[0]}, {gs[0]}, {hs[0]}); }), HasSubstr("r is nan"));
  EXPECT_THAT(Refusal([&] { ops::Adam(1, 1, {xs[0]}, {gs[0]}, {hs[0]}, {hs[1]}, {.alpha = 1}); }),
              HasSubstr("alpha is 1"));
  EXPECT_THAT(Refusal([&] { AfterAdamVarUpdate(-1, 1, 1); }), HasSubstr("r1 is -1"));
  EXPECT_EQ(xs, gs);
}

}  // namespace
}  // namespace numagrad::testing
