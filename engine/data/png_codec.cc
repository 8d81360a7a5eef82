#include <fmt/format.h>
#include <png.h>

#include <algorithm>
#include <new>

#include "engine/data/image_codecs.h"
#include "solver/error.h"

namespace numagrad {
namespace {

[[noreturn]] void ThrowPngError(png_structp /*png*/, png_const_charp text) {
  throw InputError(fmt::format("the PNG image is damaged: {}.", text));
}

// Warnings are about colour profiles and other chunks that we do not use.
void IgnorePngWarning(png_structp /*png*/, png_const_charp /*text*/) {}

void ReadPngBytes(png_structp png, png_bytep out, size_t bytes) {
  auto& rest = *static_cast<std::span<const uint8_t>*>(png_get_io_ptr(png));
  if (bytes > rest.size()) throw InputError("the PNG image is cut short.");
  std::copy_n(rest.begin(), bytes, out);
  rest = rest.subspan(bytes);
}

struct PngReader {
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, ThrowPngError, IgnorePngWarning);
  png_infop info = png_create_info_struct(png);

  PngReader() = default;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
};

}  // namespace

int64_t DecodePng(std::span<const uint8_t> file, int64_t channels, Sample& image) {
  const PngReader reader;
  if (reader.info == nullptr) throw std::bad_alloc();
  png_structp png = reader.png;
  png_set_read_fn(png, &file, ReadPngBytes);
  png_read_info(png, reader.info);
  const int64_t height = png_get_image_height(png, reader.info);
  const int64_t width = png_get_image_width(png, reader.info);
  CheckImageSize(height, width);

  const bool colour = (png_get_color_type(png, reader.info) & PNG_COLOR_MASK_COLOR) != 0;
  if (channels == 0) channels = colour ? 3 : 1;
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  if (colour && channels == 1) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
  if (!colour && channels == 3) png_set_gray_to_rgb(png);
  png_set_bgr(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, reader.info);

  ShapeImage(png_get_channels(png, reader.info), height, width, image);
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < height; ++y) png_read_row(png, &image.bytes[y * width * image.shape[0]], nullptr);
  }
  png_read_end(png, nullptr);
  return colour ? 3 : 1;
}

std::vector<uint8_t> EncodePng(const Sample& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.format = image.shape[0] == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_BGR;
  png.height = static_cast<png_uint_32>(image.shape[1]);
  png.width = static_cast<png_uint_32>(image.shape[2]);
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<uint8_t> file(bytes);
  if (png_image_write_to_memory(&png, file.data(), &bytes, 0, image.bytes.data(), 0, nullptr) == 0) {
    throw Error(fmt::format("cannot encode a PNG image: {}.", png.message));
  }
  file.resize(bytes);
  return file;
}

}  // namespace numagrad
