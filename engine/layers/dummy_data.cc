#include "engine/kernels/parallel.h"
#include "engine/layers/filler.h"
#include "engine/layers/layout.h"
#include "engine/layers/registry.h"

namespace numagrad {
namespace {

Signature InferDummyData(const LayerSpec& spec, std::span<const Shape> /*bottoms*/) {
  const auto& options = std::get<DummyDataOptions>(spec.options);
  for (size_t top = 0; top < options.shapes.size(); ++top)
    CheckFiller(options.fillers[top], options.shapes[top]);
  return {.tops = options.shapes};
}

// Draws in memory order: the elements of a sample are alike, so their order does not show.
class DummyData final : public Layer {
 public:
  explicit DummyData(const LayerSetup& setup)
      : options_(setup.options<DummyDataOptions>()),
        tops_(setup.tops),
        key_(setup.key),
        first_sample_(setup.first_sample) {}

  void Forward(const Pass& pass) override {
    for (size_t top = 0; top < tops_.size(); ++top) {
      const int64_t first = (pass.position + first_sample_) * Count(tops_[top], 1, tops_[top].size());
      Fill(options_.fillers[top], options_.shapes[top], key_.Fork(top), first,
           {pass.tops[top], static_cast<size_t>(Count(tops_[top]))});
    }
  }

  void Backward(const Pass& /*pass*/) override {}

 private:
  DummyDataOptions options_;
  std::vector<Shape> tops_;
  RandomKey key_;
  int64_t first_sample_;
};

}  // namespace

const LayerType kDummyDataLayer{
    "DummyData", {0, 0}, {1, LayerType::kAny}, InferDummyData, MakeLayer<DummyData>};

}  // namespace numagrad
