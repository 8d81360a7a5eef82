#include "engine/kernels/winograd_tiles.h"

#include "engine/kernels/winograd_transforms.h"

namespace numagrad {
namespace {

using winograd::Lanes;

constexpr int64_t kTileLanes = sizeof(Lanes) / sizeof(float);

// Where one tile lies. Its corner may be outside the image.
class TileWindow {
 public:
  TileWindow(const Tiling& tiling, int64_t tile)
      : size_(tiling.size), channels_(tiling.channels), line_(size_[1] * channels_) {
    const int64_t row = tile / tiling.tiles[1];
    top_ = row % tiling.tiles[0] * 4 - tiling.pad[0];
    left_ = tile % tiling.tiles[1] * 4 - tiling.pad[1];
    corner_ = (row / tiling.tiles[0] * size_[0] + top_) * line_ + left_ * channels_;
  }

  bool Holds(int64_t row, int64_t column) const {
    return static_cast<uint64_t>(top_ + row) < static_cast<uint64_t>(size_[0]) &&
           static_cast<uint64_t>(left_ + column) < static_cast<uint64_t>(size_[1]);
  }
  int64_t Offset(int64_t row, int64_t column) const { return corner_ + row * line_ + column * channels_; }

 private:
  Extent size_;
  int64_t channels_, line_, top_, left_, corner_;
};

template <typename Transform>
void TransformTiles(const Tiling& tiling, const float* images, Range tiles, Range channels,
                    const Planes& planes) {
  RunWithAvx2([&] {
    const int64_t plane_stride = planes.plane_stride;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const TileWindow window(tiling, tile);
      const bool whole = window.Holds(0, 0) && window.Holds(Transform::kIn - 1, Transform::kIn - 1);
      float* to = planes.data + (tile - tiles.begin) * planes.row_stride;
      for (int64_t channel = channels.begin, end = channels.end; channel < end;
           channel += kTileLanes, to += kTileLanes) {
        const auto load = [&window, from = images + channel](int64_t row, int64_t column) {
          return winograd::Load(from + window.Offset(row, column));
        };
        const auto store = [=](int64_t row, int64_t column, Lanes value) {
          winograd::Store(to + (row * 6 + column) * plane_stride, value);
        };
        if (whole) {
          winograd::Apply2d<Transform>(load, store);
        } else {
          winograd::Apply2d<Transform>(
              [&](int64_t row, int64_t column) {
                return window.Holds(row, column) ? load(row, column) : Lanes{};
              },
              store);
        }
      }
    }
  });
}

}  // namespace

void TransformInputTiles(const Tiling& tiling, const float* images, Range tiles, Range channels,
                         const Planes& out) {
  TransformTiles<winograd::Data>(tiling, images, tiles, channels, out);
}

void TransformGradientTiles(const Tiling& tiling, const float* images, Range tiles, Range channels,
                            const Planes& out) {
  TransformTiles<winograd::OutputGradient>(tiling, images, tiles, channels, out);
}

void RestoreOutputTiles(const Tiling& tiling, const Planes& in, Range tiles, Range channels,
                        const Result& result) {
  RunWithAvx2([&] {
    const Result out = result;
    const int64_t plane_stride = in.plane_stride;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const TileWindow window(tiling, tile);
      const float* from = in.data + (tile - tiles.begin) * in.row_stride;
      for (int64_t channel = channels.begin, end = channels.end; channel < end;
           channel += kTileLanes, from += kTileLanes) {
        const Lanes bias = out.bias == nullptr ? Lanes{} : winograd::Load(out.bias + channel);
        winograd::Apply2d<winograd::Output>(
            [=](int64_t row, int64_t column) {
              return winograd::Load(from + (row * 6 + column) * plane_stride);
            },
            [&](int64_t row, int64_t column, Lanes value) {
              if (!window.Holds(row, column)) return;
              float* to = out.data + window.Offset(row, column) + channel;
              value += out.accumulate ? winograd::Load(to) : bias;
              winograd::Store(to, out.relu ? winograd::Rectified(value) : value);
            });
      }
    }
  });
}

}  // namespace numagrad
