#include "tests/data/data_files.h"

#include <fmt/format.h>

#define ZLIB_CONST
#include <zlib.h>

#include "engine/data/lmdb_writer.h"
#include "engine/data/npy.h"

namespace numagrad::testing {

std::string IdxBytes(const Shape& shape, const std::vector<uint8_t>& values) {
  std::string content = {0, 0, 8, static_cast<char>(shape.size())};
  for (const int64_t dim : shape) {
    for (const int shift : {24, 16, 8, 0}) content += static_cast<char>(dim >> shift);
  }
  return content.append(values.begin(), values.end());
}

std::string NpyBytes(const Shape& shape, const std::vector<float>& values) {
  return NpyFloatHeader(shape).append(reinterpret_cast<const char*>(values.data()),
                                      values.size() * sizeof(float));
}

std::string Gzip(std::string_view content) {
  constexpr int kGzipWindowBits = 15 + 16;
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindowBits, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, content.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(content.data());
  stream.avail_in = static_cast<uInt>(content.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

Sample ByteSample(Shape shape, std::vector<uint8_t> values) {
  return {.form = Sample::Form::kBytes, .shape = std::move(shape), .bytes = std::move(values)};
}

Sample FloatSample(Shape shape, std::vector<float> values) {
  return {.form = Sample::Form::kFloats, .shape = std::move(shape), .floats = std::move(values)};
}

Sample PixelSample(Shape shape, std::vector<uint8_t> pixels) {
  return {.form = Sample::Form::kPixels, .shape = std::move(shape), .bytes = std::move(pixels)};
}

std::string ImageBytes(const Sample& pixels, ImageFormat format) {
  const std::vector<uint8_t> file = EncodeImage(pixels, format);
  return {file.begin(), file.end()};
}

std::filesystem::path WriteLmdb(const std::filesystem::path& folder, const std::vector<std::string>& values) {
  LmdbWriter writer(folder);
  for (size_t i = 0; i < values.size(); ++i) writer.Append(fmt::format("{:08}", i), values[i]);
  writer.Finish();
  return folder;
}

}  // namespace numagrad::testing
