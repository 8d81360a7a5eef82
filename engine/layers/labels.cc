#include "engine/layers/labels.h"

#include <fmt/format.h>

#include <cmath>

#include "engine/layers/elementwise.h"

namespace numagrad {

Signature Labels::Infer(std::span<const Shape> bottoms, int axis) {
  axis = CanonicalAxis(axis, bottoms[0]);
  const int64_t needed = Count(bottoms[0]) / bottoms[0][axis];
  if (Count(bottoms[1]) != needed) {
    throw InputError(fmt::format("scores of shape {} need {} labels, but its second bottom is {}",
                                 ToString(bottoms[0]), needed, ToString(bottoms[1])));
  }
  return {.tops = {Shape{}},
          .backward_reads_bottoms = true,
          .differentiable_bottoms = 1,
          .mixes_samples = axis == 0,
          .reduces_batch = true,
          .meets_peers = true};
}

Labels::Labels(const LayerSetup& setup, int axis, std::optional<int> ignored)
    : scores_(setup.bottoms[0]),
      labels_(setup.bottoms[1]),
      view_(setup.bottoms[0], CanonicalAxis(axis, setup.bottoms[0])),
      ignored_(ignored),
      peers_(setup.peers) {
  Shape whole = setup.bottoms[0];
  whole[0] = setup.batch;
  axis = CanonicalAxis(axis, whole);
  inner_ = Count(whole, axis + 1, whole.size());
  whole_outer_ = Count(whole, 0, axis);
}

bool Labels::IsIgnored(float value) const {
  return ignored_ && std::trunc(value) == static_cast<float>(*ignored_);
}

double Labels::Check(const Pass& pass) const {
  const auto is_bad = [&](int64_t i) {
    const float value = Value(pass, i);
    return !IsIgnored(value) && !(value >= 0 && value < static_cast<float>(view_.size));
  };
  if (Sum(count(), pass.scratch, is_bad) > 0) {
    int64_t i = 0;
    while (!is_bad(i)) ++i;
    throw BadLabel(fmt::format("label {} is out of range: the net scores {} classes, 0 to {}", Value(pass, i),
                               view_.size, view_.size - 1),
                   i / (labels_.channels * labels_.pixels));
  }
  if (!ignored_) return whole_count();
  double valid = Sum(count(), pass.scratch, [&](int64_t i) { return !IsIgnored(Value(pass, i)); });
  peers_.SumCounts({&valid, 1});
  return valid;
}

double LossDivisor(LossOptions::Normalization normalization, double all, double valid, double batch) {
  switch (normalization) {
    case LossOptions::Normalization::kFull:
      return all;
    case LossOptions::Normalization::kValid:
      return valid > 0 ? valid : 1;
    case LossOptions::Normalization::kBatchSize:
      return batch;
    case LossOptions::Normalization::kNone:
      break;
  }
  return 1;
}

}  // namespace numagrad
