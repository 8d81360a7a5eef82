#include "engine/kernels/winograd_tiles.h"

#include "engine/kernels/winograd_transforms.h"

namespace numagrad {
namespace {

using winograd::Lanes;

constexpr int64_t kTileLanes = sizeof(Lanes) / sizeof(float);
constexpr int64_t kChunk =
    128;  // Channels at a time: the length of the stand-in for pixels outside the image.

// Where each pixel of a tile starts. Those outside the image all point to `outside`, so no loop branches.
template <size_t Size, typename Float>
class TilePixels {
 public:
  TilePixels(const Tiling& tiling, int64_t tile, Float* images, Float* outside) {
    const int64_t tile_row = tile / tiling.tiles[1], channels = tiling.channels;
    const int64_t top = tile_row % tiling.tiles[0] * 4 - tiling.pad[0],
                  left = tile % tiling.tiles[1] * 4 - tiling.pad[1];
    int64_t offset = ((tile_row / tiling.tiles[0] * tiling.size[0] + top) * tiling.size[1] + left) * channels;
    for (size_t row = 0; row < Size; ++row, offset += tiling.size[1] * channels) {
      // Unsigned, so that a negative place is past the end too.
      const uint64_t width = top + row < static_cast<uint64_t>(tiling.size[0]) ? tiling.size[1] : 0;
#pragma GCC unroll 6
      for (size_t column = 0; column < Size; ++column) {
        starts_[row][column] =
            left + column < width ? images + (offset + static_cast<int64_t>(column) * channels) : outside;
      }
    }
  }

  Float* operator()(size_t row, size_t column) const { return starts_[row][column]; }

 private:
  std::array<std::array<Float*, Size>, Size> starts_;
};

// Calls body(tile, first channel, how many, their place in the first plane).
template <typename Body>
void ForTileChunks(Range tiles, Range channels, const Planes& planes, const Body& body) {
  RunWithAvx2([&] {
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      for (int64_t first = channels.begin; first < channels.end; first += kChunk) {
        body(tile, first, std::min(kChunk, channels.end - first),
             planes.data + (tile - tiles.begin) * planes.row_stride + first - channels.begin);
      }
    }
  });
}

template <typename Transform>
void TransformTiles(const Tiling& tiling, const float* images, Range tiles, Range channels,
                    const Planes& planes) {
  static constexpr std::array<float, kChunk> kZeros = {};
  ForTileChunks(tiles, channels, planes, [&](int64_t tile, int64_t first, int64_t count, float* to) {
    const TilePixels<Transform::kIn, const float> pixels(tiling, tile, images + first, kZeros.data());
    const int64_t plane_stride = planes.plane_stride;
    for (int64_t c = 0; c < count; c += kTileLanes) {
      winograd::Apply2d<Transform>(
          [&](size_t row, size_t column) { return winograd::Load(pixels(row, column) + c); },
          [&](size_t row, size_t column, Lanes value) {
            winograd::Store(to + (row * 6 + column) * plane_stride + c, value);
          });
    }
  });
}

}  // namespace

void AnnounceTiles(const Tiling& tiling, const float* images, Range tiles, Lookahead& ahead) {
  const auto first_line = [&](int64_t tile) {
    const int64_t row = CeilDiv(std::min(tile, tiling.count), tiling.tiles[1]);
    return row / tiling.tiles[0] * tiling.size[0] + std::min(row % tiling.tiles[0] * 4, tiling.size[0]);
  };
  const int64_t line = tiling.size[1] * tiling.channels, first = first_line(tiles.begin),
                count = first_line(tiles.end) - first;
  if (count > 0) ahead.Add({images + first * line, line, 1}, count, line);
}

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
  std::array<float, kChunk> discarded = {};
  ForTileChunks(tiles, channels, in, [&](int64_t tile, int64_t first, int64_t count, const float* from) {
    const Result out = result.At(0, first);
    const TilePixels<4, float> pixels(tiling, tile, out.data, discarded.data());
    const int64_t plane_stride = in.plane_stride;
    for (int64_t c = 0; c < count; c += kTileLanes) {
      const Lanes bias = out.bias == nullptr ? Lanes{} : winograd::Load(out.bias + c);
      winograd::Apply2d<winograd::Output>(
          [&](size_t row, size_t column) {
            return winograd::Load(from + (row * 6 + column) * plane_stride + c);
          },
          [&](size_t row, size_t column, Lanes value) {
            float* to = pixels(row, column) + c;
            value += out.accumulate ? winograd::Load(to) : bias;
            winograd::Store(to, out.relu ? winograd::Rectified(value) : value);
          });
    }
  });
}

}  // namespace numagrad
