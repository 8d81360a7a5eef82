#include <fmt/format.h>
#include <numagrad.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "solver/capi/boundary.h"
#include "solver/error.h"
#include "solver/operators.h"

namespace numagrad::capi {
namespace {

// An operator's arguments as the solver's operators take them.
class OperatorCall {
 public:
  OperatorCall(const numagrad_workers* workers, const numagrad_operands* operands)
      : workers_(workers), operands_(Required(operands, "operands")) {}

  ops::Context context() const { return {.workers = workers_ != nullptr ? workers_->guest.get() : nullptr}; }
  ops::Arrays weights() const { return Spans(operands_.weights, "weights"); }
  ops::ConstArrays gradients() const { return Spans(operands_.gradients, "gradients"); }
  ops::Arrays first_state() const { return Spans(operands_.first_state, "first_state"); }
  ops::Arrays second_state() const { return Spans(operands_.second_state, "second_state"); }

  std::vector<double> EachTensor(const double* values, std::string_view argument) const {
    const std::span<const double> list = ListOf(values, operands_.count, argument);
    return {list.begin(), list.end()};
  }

 private:
  template <typename T>
  std::vector<std::span<T>> Spans(T* const* arrays, std::string_view argument) const {
    const std::span<const int64_t> sizes = ListOf(operands_.sizes, operands_.count, "sizes");
    std::vector<std::span<T>> spans;
    for (T* array : ListOf(arrays, operands_.count, argument)) {
      const int64_t size = sizes[spans.size()];
      if (size < 0)
        throw InputError(fmt::format("sizes[{}] is {}, but must be 0 or more.", spans.size(), size));
      spans.push_back(ListOf(array, size, fmt::format("{}[{}]", argument, spans.size())));
    }
    return spans;
  }

  const numagrad_workers* workers_;
  const numagrad_operands& operands_;
};

}  // namespace
}  // namespace numagrad::capi

namespace ops = numagrad::ops;
using numagrad::capi::Guard;
using numagrad::capi::OperatorCall;

numagrad_status numagrad_op_momentum(numagrad_workers* workers, const numagrad_operands* operands, double r,
                                     int64_t t, double alpha, double beta, bool nesterov,
                                     double norm_coefficient) {
  return Guard([&] {
    const OperatorCall call(workers, operands);
    ops::Momentum(r, t, call.weights(), call.gradients(), call.first_state(),
                  {alpha, beta, nesterov, norm_coefficient}, call.context());
  });
}

numagrad_status numagrad_op_adagrad(numagrad_workers* workers, const numagrad_operands* operands, double r,
                                    int64_t t, double decay_factor, double epsilon, double norm_coefficient) {
  return Guard([&] {
    const OperatorCall call(workers, operands);
    ops::Adagrad(r, t, call.weights(), call.gradients(), call.first_state(),
                 {decay_factor, epsilon, norm_coefficient}, call.context());
  });
}

numagrad_status numagrad_op_adam(numagrad_workers* workers, const numagrad_operands* operands, double r,
                                 int64_t t, double alpha, double beta, double epsilon,
                                 double norm_coefficient, double norm_coefficient_post) {
  return Guard([&] {
    const OperatorCall call(workers, operands);
    ops::Adam(r, t, call.weights(), call.gradients(), call.first_state(), call.second_state(),
              {alpha, beta, epsilon, norm_coefficient, norm_coefficient_post}, call.context());
  });
}

numagrad_status numagrad_op_decayed_adagrad(numagrad_workers* workers, const numagrad_operands* operands,
                                            double learning_rate, double decay, double epsilon) {
  return Guard([&] {
    const OperatorCall call(workers, operands);
    ops::DecayedAdagrad(call.weights(), call.gradients(), call.first_state(), learning_rate, {decay, epsilon},
                        call.context());
  });
}

numagrad_status numagrad_op_sgd0_var_update(numagrad_workers* workers, const numagrad_operands* operands,
                                            double slr0, double wdsf0) {
  return Guard([&] {
    const OperatorCall call(workers, operands);
    ops::Sgd0VarUpdate(call.weights(), call.gradients(), slr0, wdsf0, call.context());
  });
}

numagrad_status numagrad_op_adam_var_update(numagrad_workers* workers, const numagrad_operands* operands,
                                            const double* r1, const double* r2, double learning_rate,
                                            const double* max_weight_norm) {
  return Guard([&] {
    const OperatorCall call(workers, operands);
    ops::AdamVarUpdate(
        call.weights(), call.gradients(), call.EachTensor(r1, "r1"), call.EachTensor(r2, "r2"), learning_rate,
        max_weight_norm != nullptr ? std::optional(*max_weight_norm) : std::nullopt, call.context());
  });
}
