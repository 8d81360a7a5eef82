#include "engine/kernels/gemm.h"

#include <algorithm>
#include <limits>

#include "engine/kernels/gradient.h"

namespace numagrad {
namespace {

// A block of b takes half of a 512 KiB second-level cache, and a strip of a stays in the first level.
constexpr int64_t kBlockDepth = 256, kBlockColumns = 256, kBlockRows = 96;

// With an odd number of cache lines between rows, a column's lines do not compete for one cache set.
constexpr int64_t OddLines(int64_t floats) { return (CeilDiv(floats, kLineFloats) | 1) * kLineFloats; }

constexpr int64_t kRoomForA = kBlockRows * OddLines(kBlockDepth + kLineFloats);
constexpr int64_t kRoomForB = kBlockDepth * OddLines(kBlockColumns + kLineFloats);

// Calls body(block) on near-equal blocks of `range`, of whole units and at most `limit`.
template <typename Body>
void ForBlocks(Range range, int64_t limit, int64_t unit, const Body& body) {
  const int64_t blocks = CeilDiv(range.size(), limit);
  for (int64_t i = 0; i < blocks; ++i) {
    const Range share = Share(range.size(), i, blocks, unit);
    body(Range{range.begin + share.begin, range.begin + share.end});
  }
}

// Down a column of a transposed matrix each step is a new cache line, so it is packed first.
void MultiplyBlock(const Matrix& a, const Panels& b, const Result& c, const Gemm::Part& block, float* room) {
  const int64_t rows = block.rows.size(), columns = block.columns.size(), depth = block.depth.size();
  if (a.column_stride <= 2 * kPanelWidth) return Multiply(a, b, c, rows, columns, depth);
  const Panels packed = Pack(a.Transposed(), depth, rows, room);
  for (int64_t row = 0; row < rows; row += kPanelWidth) {
    Multiply({packed.FromColumn(row).data, 1, kPanelWidth}, b, c.At(row, 0),
             std::min(kPanelWidth, rows - row), columns, depth);
  }
}

}  // namespace

size_t Gemm::ThreadScratchBytes() { return FloatBytes(kRoomForA) + FloatBytes(kRoomForB); }

void Gemm::RunPart(const Operand& a, const Operand& b, const Result& c, const Part& part,
                   std::byte* scratch) {
  float* a_room = Take(scratch, kRoomForA);
  float* b_room = Take(scratch, kRoomForB);
  ForBlocks(part.columns, kBlockColumns, kPanelWidth, [&](Range columns) {
    ForBlocks(part.depth, kBlockDepth, kLineFloats, [&](Range depth) {
      const int64_t b_stride = OddLines(columns.size() + kLineFloats / 2);
      const Matrix block = b.Block(depth, columns, b_room, b_stride);
      const Panels panels = block.data == b_room ? Panels::OfRows(b_room, b_stride)
                                                 : Pack(block, depth.size(), columns.size(), b_room);
      Result out = c;
      out.accumulate |= depth.begin != part.depth.begin;
      if (depth.end != part.depth.end) out = {out.data, out.row_stride, out.accumulate};
      for (int64_t row = part.rows.begin; row < part.rows.end; row += kBlockRows) {
        const Range rows = {row, std::min(row + kBlockRows, part.rows.end)};
        MultiplyBlock(a.Block(rows, depth, a_room, OddLines(depth.size() + kLineFloats / 2)), panels,
                      out.At(row, columns.begin), {rows, columns, depth}, a_room);
      }
    });
  });
}

// Picks the division whose largest part takes the fewest cycles: 16 multiply-adds each, and about one for
// every two floats that the part must fetch or hand on.
Gemm::Gemm(int64_t rows, int64_t columns, int64_t depth, bool may_divide_depth)
    : rows_(rows), columns_(columns), depth_(depth), threads_(TeamSize()) {
  const auto largest = [](int64_t size, int parts, int64_t unit) {
    return static_cast<double>(std::min(size, RoundUp(CeilDiv(size, parts), unit)));
  };
  double best = std::numeric_limits<double>::infinity();
  for (int by_depth = 1; by_depth <= (may_divide_depth ? std::min<int64_t>(threads_, depth) : 1);
       ++by_depth) {
    for (int by_columns = 1; by_columns * by_depth <= threads_; ++by_columns) {
      const int by_rows = threads_ / (by_columns * by_depth);
      const double m = largest(rows, by_rows, 2), n = largest(columns, by_columns, kPanelWidth),
                   k = largest(depth, by_depth, 1);
      const double cycles = m * n * k / 16 + (m * k + n * k) / 2 + (by_depth > 1 ? m * n : 0);
      if (cycles >= best) continue;
      best = cycles;
      row_parts_ = by_rows;
      column_parts_ = by_columns;
      depth_parts_ = by_depth;
    }
  }
}

size_t Gemm::scratch_bytes() const {
  return threads_ * ThreadScratchBytes() + (depth_parts_ - 1) * FloatBytes(rows_ * columns_);
}

void Gemm::Run(const Operand& a, const Operand& b, const Result& c, std::byte* scratch) const {
  auto* partial = reinterpret_cast<float*>(scratch + threads_ * ThreadScratchBytes());
  OnTeam([&](int thread) {
    const int layer = thread / (row_parts_ * column_parts_);
    if (layer < depth_parts_) {
      const Part part = {Share(rows_, thread / column_parts_ % row_parts_, row_parts_, 2),
                         Share(columns_, thread % column_parts_, column_parts_, kPanelWidth),
                         Share(depth_, layer, depth_parts_)};
      const Result out =
          layer == 0 ? c : Result{partial + (layer - 1) * RoundUp(rows_ * columns_, kLineFloats), columns_};
      if (part.rows.size() > 0) RunPart(a, b, out, part, scratch + thread * ThreadScratchBytes());
    }
    if (depth_parts_ == 1) return;
    TeamBarrier();
    AddPartialResults(partial, c, thread);
  });
}

void Gemm::AddPartialResults(const float* partial, const Result& c, int thread) const {
  const Range rows = Share(rows_, thread, threads_);
  RunWithAvx2([&] {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int layer = 1; layer < depth_parts_; ++layer) {
        const float* terms = partial + (layer - 1) * RoundUp(rows_ * columns_, kLineFloats) + row * columns_;
        Gradient{c.At(row, 0).data, true}.Write(0, columns_, [=](int64_t i) { return terms[i]; });
      }
    }
  });
}

}  // namespace numagrad
