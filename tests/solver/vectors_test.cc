// Replays runs that Caffe, PyTorch and ONNX's reference recorded.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "solver/operators.h"
#include "solver/prototxt/read_solver.h"
#include "tests/solver/rig.h"
#include "tests/support/files.h"

namespace numagrad::testing {
namespace {

using Json = nlohmann::json;

void ExpectRecordedWeights(const Values& got, const Json& recorded) {
  const auto want = recorded.get<Values>();
  ASSERT_EQ(got.size(), want.size());
  // The producers' order of operations differs from ours; the formulas in double stay within 3e-7.
  for (size_t i = 0; i < got.size(); ++i)
    ASSERT_NEAR(got[i], want[i], 5e-6 * (1 + std::abs(want[i]))) << "element " << i;
}

Tensors InitialWeights(const Json& run) {
  Tensors weights;
  for (const Json& tensor : run["tensors"]) weights.push_back(tensor["initial"].get<Values>());
  return weights;
}

SolverConfig TorchConfig(const Json& run) {
  const auto rule = run["rule"].get<std::string>();
  SolverConfig config = DefaultConfig(ParseRule(rule == "AdamW" ? rule : "Torch" + rule).value());
  const Json& optimizer = run["config"]["optimizer"];
  Hyperparameters& hyper = config.hyper;
  for (const NumberField& field : NumberFields()) {
    hyper.*field.member = optimizer.value(std::string(field.name), hyper.*field.member);
  }
  hyper.base_lr = optimizer.value("lr", hyper.base_lr);
  hyper.delta = optimizer.value("eps", hyper.delta);
  hyper.nesterov = optimizer.value("nesterov", false);
  if (optimizer.contains("betas")) {
    hyper.momentum = optimizer["betas"][0];
    hyper.momentum2 = optimizer["betas"][1];
  }
  if (!run["config"].contains("scheduler")) return config;
  const Json& scheduler = run["config"]["scheduler"];
  const Json& arguments = run["config"]["scheduler_args"];
  config.schedule = {.lr_policy = scheduler == "StepLR"              ? Policy::kStep
                                  : scheduler == "CosineAnnealingLR" ? Policy::kCosine
                                                                     : Policy::kCosineRestarts,
                     .gamma = arguments.value("gamma", 0.0),
                     .stepsize = arguments.value("step_size", 0),
                     .eta_min = arguments.value("eta_min", 0.0),
                     .t_max = arguments.value("T_max", 0),
                     .t_0 = arguments.value("T_0", 0),
                     .t_mult = arguments.value("T_mult", 1)};
  return config;
}

// Micro-batches arrive as gradient sources, which the solver sums.
void ReplayOnSolver(const Json& run, const SolverConfig& config, Isa isa) {
  Layout layout = {.options = {.gradient_sources = static_cast<int>(config.iter_size), .isa = isa}};
  for (const Json& tensor : run["tensors"])
    layout.specs.push_back({.lr_mult = tensor["lr_mult"], .decay_mult = tensor["decay_mult"]});
  TestSolver solver(config, InitialWeights(run), layout);
  for (const Json& step : run["steps"]) {
    Tensors gradients;
    for (int tensor = 0; tensor < 2; ++tensor) {
      for (const Json& micro_batch : step["gradients"])
        gradients.push_back(micro_batch[tensor].get<Values>());
    }
    solver.Step(gradients);
    for (int tensor = 0; tensor < 2; ++tensor)
      ExpectRecordedWeights(solver.Weights(tensor), step["weights"][tensor]);
  }
}

void ReplayOnOperator(const Json& run, Isa isa) {
  Tensors x = InitialWeights(run);
  Tensors v = {Values(x[0].size()), Values(x[1].size())};
  Tensors h = v;
  const Json& given = run["config"]["attributes"];
  const double decay = given.value("norm_coefficient", 0.0);
  for (size_t i = 0; i < run["steps"].size(); ++i) {
    const auto g = run["steps"][i]["gradients"][0].get<Tensors>();
    const double r = run["config"]["R"][i];
    const int64_t t = run["config"]["T"][i];
    if (run["rule"] == "Momentum") {
      ops::Momentum(r, t, {x[0], x[1]}, {g[0], g[1]}, {v[0], v[1]},
                    {given["alpha"], given["beta"], given["mode"] == "nesterov", decay}, {.isa = isa});
    } else if (run["rule"] == "Adagrad") {
      ops::Adagrad(r, t, {x[0], x[1]}, {g[0], g[1]}, {h[0], h[1]},
                   {given["decay_factor"], given["epsilon"], decay}, {.isa = isa});
    } else {
      ops::AdamAttributes attributes;
      if (!given.empty())
        attributes = {given["alpha"], given["beta"], given["epsilon"], decay, given["norm_coefficient_post"]};
      ops::Adam(r, t, {x[0], x[1]}, {g[0], g[1]}, {v[0], v[1]}, {h[0], h[1]}, attributes, {.isa = isa});
    }
    for (int tensor = 0; tensor < 2; ++tensor)
      ExpectRecordedWeights(x[tensor], run["steps"][i]["weights"][tensor]);
  }
}

class Vectors : public ::testing::TestWithParam<Isa> {};

TEST_P(Vectors, EveryRecordedRunIsReproduced) {
  SKIP_WITHOUT_SHARED_FILES();
  SKIP_WITHOUT_ISA(GetParam());
  int replayed = 0;
  for (const auto& entry : std::filesystem::directory_iterator(SharedDir() / "vectors")) {
    if (entry.path().extension() != ".json") continue;
    SCOPED_TRACE(entry.path().filename());
    const Json run = Json::parse(ReadFile(entry.path()));
    Notices notices;
    if (run["producer"] == "BVLC Caffe") {
      ReplayOnSolver(
          run, ParseSolverConfig(run["config"]["solver_prototxt"].get<std::string>(), "solver", notices),
          GetParam());
    } else if (run["producer"] == "PyTorch") {
      ReplayOnSolver(run, TorchConfig(run), GetParam());
    } else {
      ReplayOnOperator(run, GetParam());
    }
    ++replayed;
  }
  EXPECT_GE(replayed, 44);
}

INSTANTIATE_TEST_SUITE_P(EveryIsa, Vectors, EveryIsa(), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace numagrad::testing
