#include "engine/kernels/gemm.h"

#include <algorithm>
#include <limits>

#include "engine/kernels/gradient.h"

namespace numagrad {
namespace {

// A block of b, and the next on its way, take half of a 512 KiB second-level cache, and a strip of a stays in
// the first level.
constexpr int64_t kBlockDepth = 256, kBlockColumns = 128, kBlockRows = 96;
constexpr int64_t kRowUnit = 48;  // Whole strips, and whole panels when a is packed.

// With an odd number of cache lines between rows, a column's lines do not compete for one cache set.
constexpr int64_t OddLines(int64_t floats) { return (CeilDiv(floats, kLineFloats) | 1) * kLineFloats; }

constexpr int64_t kRoomForA = kBlockRows * OddLines(kBlockDepth + kLineFloats);
constexpr int64_t kRoomForB = kBlockDepth * OddLines(kBlockColumns + kLineFloats);

// Near-equal blocks of a range, of whole units and at most `limit`.
class Blocks {
 public:
  Blocks(Range range, int64_t limit, int64_t unit)
      : range_(range), count_(CeilDiv(range.size(), limit)), unit_(unit) {}

  int64_t count() const { return count_; }
  Range operator[](int64_t i) const {
    const Range share = Share(range_.size(), i, count_, unit_);
    return {range_.begin + share.begin, range_.begin + share.end};
  }

 private:
  Range range_;
  int64_t count_, unit_;
};

// Down a column of a transposed matrix each step is a new cache line, so it is packed first.
void MultiplyBlock(Multiply* multiply, const Matrix& a, const Panels& b, const Result& c,
                   const Gemm::Part& block, float* room, Lookahead& ahead) {
  const int64_t rows = block.rows.size(), columns = block.columns.size(), depth = block.depth.size();
  if (a.column_stride <= 2 * kPanelWidth) return multiply(a, b, c, rows, columns, depth, ahead);
  const Panels packed = Pack(a.Transposed(), depth, rows, room);
  for (int64_t row = 0; row < rows; row += kPanelWidth) {
    multiply({packed.FromColumn(row).data, 1, kPanelWidth}, b, c.At(row, 0),
             std::min(kPanelWidth, rows - row), columns, depth, ahead);
  }
}

}  // namespace

size_t Gemm::ThreadScratchBytes() { return FloatBytes(kRoomForA) + FloatBytes(kRoomForB); }

void Gemm::RunPart(Isa isa, const Operand& a, const Operand& b, const Result& c, const Part& part,
                   std::byte* scratch) {
  float* a_room = Take(scratch, kRoomForA);
  float* b_room = Take(scratch, kRoomForB);
  const Blocks columns(part.columns, kBlockColumns, kPanelWidth),
      depths(part.depth, kBlockDepth, kLineFloats);
  const Blocks rows(part.rows, kBlockRows, kRowUnit);
  const int64_t count = columns.count() * depths.count() * rows.count();
  const auto block_at = [&](int64_t i) {
    return Part{rows[i % rows.count()], columns[i / rows.count() / depths.count()],
                depths[i / rows.count() % depths.count()]};
  };

  Panels panels = {};
  for (int64_t i = 0; i < count; ++i) {
    const Part block = block_at(i);
    if (block.rows.begin == part.rows.begin) {
      const int64_t stride = OddLines(block.columns.size() + kLineFloats / 2);
      const Matrix right = b.Block(block.depth, block.columns, b_room, stride);
      panels = right.data == b_room ? Panels::OfRows(b_room, stride)
                                    : Pack(right, block.depth.size(), block.columns.size(), b_room);
    }
    Lookahead ahead;
    if (i + 1 < count) {
      const Part next = block_at(i + 1);
      if (next.rows.begin == part.rows.begin) b.Announce(next.depth, next.columns, ahead);
      a.Announce(next.rows, next.depth, ahead);
    }
    Result out = c.At(block.rows.begin, block.columns.begin);
    out.accumulate |= block.depth.begin != part.depth.begin;
    if (block.depth.end != part.depth.end) out = {out.data, out.row_stride, out.accumulate};
    const Matrix left =
        a.Block(block.rows, block.depth, a_room, OddLines(block.depth.size() + kLineFloats / 2));
    MultiplyBlock(MultiplyWith(isa), left, panels, out, block, a_room, ahead);
  }
}

// Picks the division whose largest part takes the fewest cycles: 16 multiply-adds each, and about one for
// every two floats that the part must fetch or hand on.
Gemm::Gemm(Isa isa, int64_t rows, int64_t columns, int64_t depth, bool may_divide_depth)
    : isa_(isa), rows_(rows), columns_(columns), depth_(depth), threads_(TeamSize()) {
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
      RunPart(isa_, a, b, out, part, scratch + thread * ThreadScratchBytes());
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
