#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "engine/data/data_file.h"
#include "engine/data/record.h"
#include "solver/notices.h"

namespace numagrad {

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 28;

enum class ImageFormat { kJpeg, kPng };

// By content; the name's extension is often wrong. Throws InputError for anything else.
ImageFormat ImageFormatOf(std::span<const uint8_t> file);

// Decodes as OpenCV does for Caffe: to 8-bit grey or BGR pixels, without alpha, turned upright by a JPEG's
// Exif orientation. `channels` is 1, 3, or 0 for grey only if the image is. Throws InputError if it is
// damaged.
// Returns the channels that 0 would give.
int64_t DecodeImage(std::span<const uint8_t> file, int64_t channels, Sample& image);

// `image` holds grey or BGR pixels. JPEG is written at quality 95.
std::vector<uint8_t> EncodeImage(const Sample& image, ImageFormat format);

// Reads a whole file, unless it is larger than any image within the limit.
void ReadImageFile(const DataFile& file, std::vector<uint8_t>& bytes);

// Whether the text holds ".jpg", ".jpeg" or ".png", in any letter case.
bool MentionsImage(std::string_view text);

// The .jpg, .jpeg and .png files in and below a folder, in any letter case, sorted by path. Passes over
// hidden files and folders, and appends all other files to `others`.
std::vector<std::filesystem::path> FindImages(const std::filesystem::path& folder,
                                              std::vector<std::filesystem::path>& others);

// Says how many such files there were, if any.
void NoteOtherFiles(const std::filesystem::path& folder, const std::vector<std::filesystem::path>& others,
                    Notices& notices);

}  // namespace numagrad
