#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/config/shape.h"

namespace numagrad {

// Limits on what a file may claim, checked before anything is allocated for it.
inline constexpr int64_t kMaxSampleValues = int64_t{1} << 30;
inline constexpr size_t kMaxSampleAxes = 31;

// One sample as a file holds it.
struct Sample {
  enum class Form {
    kBytes,    // In `bytes`, in Caffe's order.
    kFloats,   // In `floats`, likewise.
    kPixels,   // In `bytes`, with the channels interleaved. Colour images are BGR, as in Caffe.
    kEncoded,  // `bytes` is a JPEG or PNG file, and `shape` is not known yet.
  };

  Form form = Form::kFloats;
  Shape shape;
  std::vector<uint8_t> bytes;
  std::vector<float> floats;

  void SetLabel(float label) {
    form = Form::kFloats;
    shape.clear();
    floats.assign(1, label);
  }
};

// A sample for each top, and working memory. Reused, so that reading seldom allocates.
struct Record {
  std::vector<Sample> tops;
  Sample spare;
};

// "[3, 32, 32]".
std::string SampleShapeText(const Shape& shape);

// Throws InputError unless every dimension is positive and the whole is within the limits above.
void CheckSampleShape(const Shape& shape);

}  // namespace numagrad
