#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/kernels/multiply.h"
#include "engine/kernels/parallel.h"

namespace numagrad {

// A factor of a product: a matrix in memory, or one whose blocks are gathered as they are needed.
class Operand {
 public:
  virtual ~Operand() = default;

  // The block, where it lies or in `room`, whose rows are `room_stride` apart and may be overrun by 8 floats.
  virtual Matrix Block(Range rows, Range columns, float* room, int64_t room_stride) const = 0;

  // Says that the block will be wanted next.
  virtual void Announce(Range /*rows*/, Range /*columns*/, Lookahead& /*ahead*/) const {}
};

class Stored final : public Operand {
 public:
  explicit Stored(const Matrix& matrix) : matrix_(matrix) {}

  Matrix Block(Range rows, Range columns, float* /*room*/, int64_t /*room_stride*/) const override {
    return matrix_.At(rows.begin, columns.begin);
  }

  void Announce(Range rows, Range columns, Lookahead& ahead) const override {
    ahead.Add(matrix_.At(rows.begin, columns.begin), rows.size(), columns.size());
  }

 private:
  Matrix matrix_;
};

// c = a * b at any size, in blocks that fit the cache, and shared out over the team in all three dimensions.
class Gemm {
 public:
  // One thread's part.
  struct Part {
    Range rows, columns, depth;
  };

  static size_t ThreadScratchBytes();

  // On the calling thread. Overwrites or adds as `c` says, whatever the part's depth.
  static void RunPart(Isa isa, const Operand& a, const Operand& b, const Result& c, const Part& part,
                      std::byte* scratch);

  // Dividing the depth costs partial results in scratch memory, and rules out a bias and a ReLU.
  Gemm(Isa isa, int64_t rows, int64_t columns, int64_t depth, bool may_divide_depth);

  size_t scratch_bytes() const;
  void Run(const Operand& a, const Operand& b, const Result& c, std::byte* scratch) const;

 private:
  void AddPartialResults(const float* partial, const Result& c, int thread) const;

  Isa isa_;
  int64_t rows_, columns_, depth_;
  int threads_;
  int row_parts_ = 1, column_parts_ = 1, depth_parts_ = 1;
};

}  // namespace numagrad
