#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/data/array_file.h"
#include "engine/data/record.h"
#include "solver/notices.h"

namespace numagrad {

// The samples in some images, folders of images and .npy files, in that order. Safe from any thread.
class Samples {
 public:
  // Throws InputError for a path that is missing or holds no sample.
  Samples(std::span<const std::string> paths, Notices& notices);

  int64_t size() const { return size_; }

  // "cat.jpg", or "batch.npy[3]".
  std::string Name(int64_t index) const;

  // Images stay encoded. An InputError gives the cause alone.
  void Read(int64_t index, Sample& sample) const;

  Shape FirstShape() const;

 private:
  struct Part {
    std::filesystem::path path;
    int64_t first;
    std::unique_ptr<const ArrayFile> array;  // Null for an image.
  };

  void AddFile(const std::filesystem::path& path);
  const Part& PartOf(int64_t index) const;

  std::vector<Part> parts_;
  int64_t size_ = 0;
};

}  // namespace numagrad
