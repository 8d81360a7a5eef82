// Local response normalization: y = x * s^-beta, where s = k + alpha * (the mean square over a window).
#include <fmt/format.h>

#include <cmath>

#include "engine/layers/elementwise.h"
#include "engine/layers/layout.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferLrn(const LayerSpec& /*spec*/, std::span<const Shape> bottoms) {
  const Shape& in = bottoms[0];
  if (in.size() != 4) throw InputError(fmt::format("needs a bottom with 4 axes, but it is {}", ToString(in)));
  return {.tops = {in}, .backward_reads_bottoms = true};
}

class Lrn final : public Layer {
 public:
  explicit Lrn(const LayerSetup& setup) : shape_(setup.tops[0]), channels_(shape_[1]) {
    const auto& options = setup.options<LrnOptions>();
    within_channel_ = options.within_channel;
    reach_ = options.size / 2;
    k_ = within_channel_ ? 1 : options.k;
    alpha_ = options.alpha / static_cast<float>(within_channel_ ? options.size * options.size : options.size);
    beta_ = options.beta;
    // Across channels a window stays within a pixel, so a few pixels can go through all stages in cache.
    unit_ = within_channel_ ? shape_[2] * shape_[3] : 1;
    block_ = within_channel_ ? unit_ : CeilDiv(kBlockFloats, channels_);
  }

  Workspace workspace() const override {
    const size_t bytes = TeamSize() * ThreadBytes();
    return {.forward_scratch = bytes, .backward_scratch = bytes};
  }

  void Forward(const Pass& pass) override {
    ForBlocks(pass, [&](int64_t first, int64_t count, const Stages& stages) {
      const float* x = pass.bottoms[0] + first;
      Gradient{pass.tops[0] + first}.Write(0, count, [=](int64_t i) { return x[i] * stages.factor[i]; });
    });
  }

  void Backward(const Pass& pass) override {
    const float weight = 2 * alpha_ * beta_;
    ForBlocks(pass, [&](int64_t first, int64_t count, const Stages& stages) {
      const float* x = pass.bottoms[0] + first;
      const float* dy = pass.top_gradients[0] + first;
      Gradient{stages.terms}.Write(
          0, count, [=](int64_t i) { return dy[i] * x[i] * stages.factor[i] / stages.sums[i]; });
      SumWindows(stages.terms, count, stages.sums);
      (pass.bottom_gradients[0] + first).Write(0, count, [=](int64_t i) {
        return dy[i] * stages.factor[i] - weight * x[i] * stages.sums[i];
      });
    });
  }

 private:
  static constexpr int64_t kBlockFloats = 1024;

  struct Stages {
    float *terms, *sums, *factor;
  };

  size_t ThreadBytes() const { return 3 * FloatBytes(block_ * channels_); }

  // Calls body(first, count, stages) for each block, with s in `sums` and s^-beta in `factor`.
  template <typename Body>
  void ForBlocks(const Pass& pass, const Body& body) const {
    const int threads = TeamSize();
    OnTeam([&](int thread) {
      std::byte* memory = pass.scratch + thread * ThreadBytes();
      const int64_t size = block_ * channels_;
      const Stages stages{Take(memory, size), Take(memory, size), Take(memory, size)};
      const Range rows = Share(Layout(shape_).rows(), thread, threads, unit_);
      Vectorized([&] {
        for (int64_t row = rows.begin; row < rows.end; row += block_) {
          const int64_t count = std::min(block_, rows.end - row) * channels_;
          FindFactors(pass.bottoms[0] + row * channels_, count, stages);
          body(row * channels_, count, stages);
        }
      });
    });
  }

  void FindFactors(const float* x, int64_t count, const Stages& stages) const {
    float* s = stages.sums;
    Gradient{stages.terms}.Write(0, count, [x, alpha = alpha_](int64_t i) { return alpha * x[i] * x[i]; });
    SumWindows(stages.terms, count, s);
    Gradient{s, true}.Write(0, count, [k = k_](int64_t) { return k; });
    if (beta_ == 0.75f) {  // Nearly every net's; square roots have vector instructions, and pow has none.
      Gradient{stages.factor}.Write(0, count, [s](int64_t i) {
        const float root = std::sqrt(s[i]);
        return 1 / (root * std::sqrt(root));
      });
    } else {
      for (int64_t i = 0; i < count; ++i) stages.factor[i] = std::pow(s[i], -beta_);
    }
  }

  void SumWindows(const float* in, int64_t count, float* out) const {
    std::fill_n(out, count, 0.0f);
    // A line is a pixel's channels or an image's row; a window's neighbours along it are `step` apart.
    const int64_t step = within_channel_ ? channels_ : 1;
    const int64_t line = within_channel_ ? shape_[3] * channels_ : channels_;
    const int64_t lines = count / line;
    const int64_t line_reach = within_channel_ ? reach_ : 0;
    const int64_t reach = std::min(reach_ * step, line - step);
    for (int64_t to = 0; to < lines; ++to) {
      for (int64_t from = std::max<int64_t>(0, to - line_reach); from <= std::min(lines - 1, to + line_reach);
           ++from) {
        for (int64_t shift = -reach; shift <= reach; shift += step) {
          Gradient{out + to * line, true}.Write(std::max<int64_t>(0, -shift), std::min(line, line - shift),
                                                [=](int64_t i) { return in[from * line + i + shift]; });
        }
      }
    }
  }

  Shape shape_;
  int64_t channels_;
  bool within_channel_;
  int64_t reach_, unit_, block_;  // `unit_` and `block_` count pixels.
  float k_, alpha_, beta_;
};

}  // namespace

const LayerType kLrnLayer{"LRN", {1, 1}, {1, 1}, InferLrn, MakeLayer<Lrn>};

}  // namespace numagrad
