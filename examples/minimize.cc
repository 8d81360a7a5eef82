// Finds the minimum of Rosenbrock's function, (1 - x)^2 + 100 (y - x^2)^2, with SolverNode alone.

#include <array>
#include <cmath>
#include <cstdio>

#include "solver/calling_thread.h"
#include "solver/solver_node.h"

int main() {
  constexpr int kSteps = 5000;
  numagrad::SolverConfig config = numagrad::DefaultConfig(numagrad::Rule::kTorchAdam);
  config.hyper.base_lr = 0.05;
  config.schedule = {.lr_policy = numagrad::Policy::kCosine, .max_iter = kSteps};

  std::array<float, 2> point = {-1.2F, 1};
  numagrad::CallingThread workers;  // For millions of parameters, use numagrad::Teams.
  numagrad::SolverNode solver(config, workers);
  solver.AddTensors({{.name = "point", .size = 2, .weights = {point.data()}}});

  for (int step = 0; step < kSteps; ++step) {
    const auto [x, y] = point;
    const std::array<float, 2> gradient = {-2 * (1 - x) - 400 * x * (y - x * x), 200 * (y - x * x)};
    const void* const gradients[] = {gradient.data()};
    solver.Step({.gradients = gradients});
  }

  std::printf("minimum at (%.4f, %.4f)\n", point[0], point[1]);
  return std::hypot(point[0] - 1, point[1] - 1) < 1e-3 ? 0 : 1;
}
