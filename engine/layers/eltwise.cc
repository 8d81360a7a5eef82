#include <fmt/format.h>

#include "engine/layers/elementwise.h"
#include "engine/layers/layout.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

using Operation = EltwiseOptions::Operation;

Signature InferEltwise(const LayerSpec& spec, std::span<const Shape> bottoms) {
  for (size_t i = 1; i < bottoms.size(); ++i) {
    if (bottoms[i] != bottoms[0]) {
      throw InputError(fmt::format(R"(its bottoms must have one shape, but "{}" is {} and "{}" is {})",
                                   spec.bottoms[0], ToString(bottoms[0]), spec.bottoms[i],
                                   ToString(bottoms[i])));
    }
  }
  return {.tops = {bottoms[0]},
          .backward_reads_bottoms = std::get<EltwiseOptions>(spec.options).operation != Operation::kSum};
}

class Eltwise final : public Layer {
 public:
  explicit Eltwise(const LayerSetup& setup)
      : options_(setup.options<EltwiseOptions>()), count_(Count(setup.tops[0])) {
    options_.coefficients.resize(setup.bottoms.size(), 1);
  }

  void Forward(const Pass& pass) override {
    float* y = pass.tops[0];
    for (size_t k = 1; k < pass.bottoms.size(); ++k) {
      const float* a = k == 1 ? pass.bottoms[0] : y;
      const float* b = pass.bottoms[k];
      const float a_weight = k == 1 ? options_.coefficients[0] : 1;
      const float b_weight = options_.coefficients[k];
      if (options_.operation == Operation::kSum) {
        Map(y, count_, [=](int64_t i) { return a_weight * a[i] + b_weight * b[i]; });
      } else if (options_.operation == Operation::kProduct) {
        Map(y, count_, [=](int64_t i) { return a[i] * b[i]; });
      } else {
        Map(y, count_, [=](int64_t i) { return std::max(a[i], b[i]); });
      }
    }
  }

  void Backward(const Pass& pass) override {
    const float* dy = pass.top_gradients[0];
    for (size_t k = 0; k < pass.bottoms.size(); ++k) {
      const Gradient dx = pass.bottom_gradients[k];
      if (options_.operation == Operation::kSum) {
        Map(dx, count_, [dy, weight = options_.coefficients[k]](int64_t i) { return weight * dy[i]; });
      } else if (options_.operation == Operation::kProduct) {
        Map(dx, count_, [&](int64_t i) { return dy[i] * ProductOfOthers(pass.bottoms, k, i); });
      } else {
        Map(dx, count_, [&](int64_t i) { return Winner(pass.bottoms, i) == k ? dy[i] : 0; });
      }
    }
  }

 private:
  static float ProductOfOthers(std::span<const float* const> bottoms, size_t skipped, int64_t i) {
    float product = 1;
    for (size_t k = 0; k < bottoms.size(); ++k) product *= k == skipped ? 1 : bottoms[k][i];
    return product;
  }

  // As in Caffe, the second bottom wins a tie with the first, and later ones win no tie.
  static size_t Winner(std::span<const float* const> bottoms, int64_t i) {
    size_t winner = bottoms[0][i] > bottoms[1][i] ? 0 : 1;
    for (size_t k = 2; k < bottoms.size(); ++k) {
      if (bottoms[k][i] > bottoms[winner][i]) winner = k;
    }
    return winner;
  }

  EltwiseOptions options_;
  int64_t count_;
};

}  // namespace

const LayerType kEltwiseLayer{"Eltwise", {2, LayerType::kAny}, {1, 1}, InferEltwise, MakeLayer<Eltwise>};

}  // namespace numagrad
