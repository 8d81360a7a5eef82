#include "engine/layers/broadcast.h"

namespace numagrad {

Broadcast::Broadcast(const Shape& blob, int first_axis, const Shape& operand, Order order)
    : blob_(blob), operand_count_(Count(operand)) {
  std::vector<int64_t> strides(std::max<size_t>(blob.size(), 2), 0);
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    strides[first_axis + axis] = order == Order::kCaffe ? Count(operand, axis + 1, operand.size())
                                                        : AxisView(operand, static_cast<int>(axis)).inner;
  }
  sample_stride_ = strides[0];
  channel_stride_ = strides[1];
  if (operand.empty() || first_axis + operand.size() <= 2) return;

  pixel_offsets_.resize(blob_.pixels);
  for (size_t axis = 2; axis < blob.size(); ++axis) {
    const int64_t inner = Count(blob, axis + 1, blob.size());
    for (int64_t pixel = 0; pixel < blob_.pixels; ++pixel) {
      pixel_offsets_[pixel] += pixel / inner % blob[axis] * strides[axis];
    }
  }
}

void Broadcast::AddPartialSums(std::byte* scratch, Gradient out) const {
  const int threads = TeamSize();
  ParallelFor(operand_count_, threads, [&](int64_t begin, int64_t end) {
    for (int thread = 0; thread < threads; ++thread) {
      const auto* sums = reinterpret_cast<const float*>(scratch + thread * FloatBytes(operand_count_));
      Gradient{out.data, out.accumulate || thread > 0}.Write(begin, end, [=](int64_t i) { return sums[i]; });
    }
  });
}

}  // namespace numagrad
