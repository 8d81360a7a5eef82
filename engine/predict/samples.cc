#include "engine/predict/samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/data/context.h"
#include "engine/data/image.h"
#include "engine/data/npy.h"
#include "solver/error.h"

namespace numagrad {

Samples::Samples(std::span<const std::string> paths, Notices& notices) {
  for (const std::string& path : paths) {
    std::error_code left_to_open;
    if (!std::filesystem::is_directory(path, left_to_open)) {
      AddFile(path);
      continue;
    }
    std::vector<std::filesystem::path> others;
    const std::vector<std::filesystem::path> images = FindImages(path, others);
    if (images.empty()) throw InputError(path + ": the folder holds no .jpg, .jpeg or .png file.");
    NoteOtherFiles(path, others, notices);
    for (const std::filesystem::path& image : images) parts_.push_back({image, size_++, nullptr});
  }
}

void Samples::AddFile(const std::filesystem::path& path) {
  const std::string head = InContext(path, [&] { return DataFile(path).Head(kNpyMagic.size()); });
  Part part{path, size_, nullptr};
  if (head == kNpyMagic || path.extension() == ".npy")
    part.array = std::make_unique<ArrayFile>(OpenNpy(path));
  size_ += part.array ? part.array->size() : 1;
  parts_.push_back(std::move(part));
}

const Samples::Part& Samples::PartOf(int64_t index) const {
  return *std::prev(std::partition_point(parts_.begin(), parts_.end(),
                                         [&](const Part& part) { return part.first <= index; }));
}

std::string Samples::Name(int64_t index) const {
  const Part& part = PartOf(index);
  return part.array ? fmt::format("{}[{}]", part.path.string(), index - part.first) : part.path.string();
}

void Samples::Read(int64_t index, Sample& sample) const {
  const Part& part = PartOf(index);
  if (part.array) return part.array->Read(index - part.first, sample);
  sample.form = Sample::Form::kEncoded;
  ReadImageFile(DataFile(part.path), sample.bytes);
}

Shape Samples::FirstShape() const {
  return InContext(Name(0), [&] {
    Sample sample, image;
    Read(0, sample);
    if (sample.form == Sample::Form::kEncoded) {
      DecodeImage(sample.bytes, 0, image);
      return image.shape;
    }
    if (sample.shape.size() == 2) sample.shape.insert(sample.shape.begin(), 1);
    return sample.shape;
  });
}

}  // namespace numagrad
