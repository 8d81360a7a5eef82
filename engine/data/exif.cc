#include "engine/data/exif.h"

#include <algorithm>
#include <string_view>

namespace numagrad {

int ExifOrientation(std::span<const uint8_t> segment) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr uint64_t kOrientationTag = 0x112, kEntryBytes = 12;
  if (segment.size() <= kPrefix.size() || !std::equal(kPrefix.begin(), kPrefix.end(), segment.begin()))
    return 1;

  // A TIFF file follows: its byte order, 42, and the offset of a counted list of entries.
  const std::span<const uint8_t> tiff = segment.subspan(kPrefix.size());
  const auto number = [&](uint64_t offset, uint64_t bytes) {
    uint64_t value = 0;
    for (uint64_t i = 0; i < bytes && offset + bytes <= tiff.size(); ++i) {
      value = value * 256 + tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    }
    return value;
  };
  const uint64_t list = number(4, 4);
  for (uint64_t i = 0; i < number(list, 2); ++i) {
    const uint64_t entry = list + 2 + i * kEntryBytes;
    const uint64_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

void MakeUpright(int orientation, Sample& image) {
  if (orientation == 1) return;
  const bool transpose = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const int64_t channels = image.shape[0], height = image.shape[1], width = image.shape[2];
  if (transpose) std::swap(image.shape[1], image.shape[2]);

  const std::vector<uint8_t> stored = image.bytes;
  auto out = image.bytes.begin();
  for (int64_t y = 0; y < image.shape[1]; ++y) {
    for (int64_t x = 0; x < image.shape[2]; ++x) {
      int64_t row = transpose ? x : y;
      int64_t column = transpose ? y : x;
      if (from_bottom) row = height - 1 - row;
      if (from_right) column = width - 1 - column;
      out = std::copy_n(stored.begin() + (row * width + column) * channels, channels, out);
    }
  }
}

}  // namespace numagrad
