#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "solver/numa/workers.h"
#include "solver/simd/isa.h"

// The ONNX, Paddle and PopART operators, in place on the caller's own float buffers, through the solver's
// kernels. Entry i of each list belongs to tensor i. Bad arguments throw InputError before anything is
// written.

namespace numagrad::ops {

using Arrays = std::vector<std::span<float>>;
using ConstArrays = std::vector<std::span<const float>>;

struct Context {
  Workers* workers = nullptr;  // Default: the calling thread.
  std::optional<Isa> isa;      // Default: ChooseIsa().
};

// ONNX has no defaults for these.
struct MomentumAttributes {
  double alpha;
  double beta;
  bool nesterov;  // ONNX's mode.
  double norm_coefficient;
};

struct AdagradAttributes {
  double decay_factor = 0;
  double epsilon = 1e-6;
  double norm_coefficient = 0;
};

struct AdamAttributes {
  double alpha = 0.9;
  double beta = 0.999;
  double epsilon = 1e-6;
  double norm_coefficient = 0;
  double norm_coefficient_post = 0;
};

// ONNX's, with its rate R and count T. At T = 0, Momentum does not damp and Adam does not correct bias.
void Momentum(double r, int64_t t, const Arrays& xs, const ConstArrays& gs, const Arrays& vs,
              const MomentumAttributes& attributes, const Context& context = {});
void Adagrad(double r, int64_t t, const Arrays& xs, const ConstArrays& gs, const Arrays& hs,
             const AdagradAttributes& attributes = {}, const Context& context = {});
void Adam(double r, int64_t t, const Arrays& xs, const ConstArrays& gs, const Arrays& vs, const Arrays& hs,
          const AdamAttributes& attributes = {}, const Context& context = {});

struct DecayedAdagradAttributes {
  double decay = 0.95;
  double epsilon = 1e-6;
};

// Paddle's.
void DecayedAdagrad(const Arrays& params, const ConstArrays& grads, const Arrays& moments,
                    double learning_rate, const DecayedAdagradAttributes& attributes = {},
                    const Context& context = {});

// PopART's: var = wdsf0 * var - slr0 * grad.
void Sgd0VarUpdate(const Arrays& vars, const ConstArrays& grads, double slr0, double wdsf0,
                   const Context& context = {});

struct AdamUpdaterAttributes {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-7;
  double weight_decay = 0;
  std::optional<int64_t> time_step;  // From 1. Without it there is no bias correction.
};

// PopXL's adam_updater and lamb_updater: advances the moments, and writes Adam's direction plus
// weight_decay * var to `updaters`.
void AdamUpdater(const Arrays& updaters, const ConstArrays& vars, const ConstArrays& grads,
                 const Arrays& means, const Arrays& squares, const AdamUpdaterAttributes& attributes = {},
                 const Context& context = {});

// PopXL's lamb_square: each tensor's sum of squares, which is what r1 and r2 are.
std::vector<double> LambSquare(const ConstArrays& tensors, const Context& context = {});

// PopXL's: var -= learning_rate * min(sqrt(r1), max_weight_norm) / sqrt(r2) * updater. The ratio is 1 if r1,
// r2 or max_weight_norm is 0. Without max_weight_norm there is no cap.
void AdamVarUpdate(const Arrays& vars, const ConstArrays& updaters, const std::vector<double>& r1,
                   const std::vector<double>& r2, double learning_rate,
                   std::optional<double> max_weight_norm = std::nullopt, const Context& context = {});

}  // namespace numagrad::ops
