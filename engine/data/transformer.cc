#include "engine/data/transformer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/data/caffe_formats.h"
#include "engine/data/resize.h"
#include "solver/error.h"

namespace numagrad {
namespace {

// Which of a sample's random numbers decides what. Changing them changes every seeded run.
enum Draw : uint64_t { kDrawTop, kDrawLeft, kDrawMirror, kDrawRegion };

// Any sample seen as an image: other ranks are one row of pixels.
struct Grid {
  int64_t channels = 1, height = 1, width = 1;

  explicit Grid(const Shape& shape) {
    if (shape.empty()) return;
    channels = shape[0];
    if (shape.size() == 3) height = shape[1];
    width = Count(shape) / channels / height;
  }
};

bool Resizes(const Transform& t) {
  return t.resize_height > 0 || t.resize_width > 0 || t.shorter_side > 0 ||
         t.crop == Transform::Crop::kRandomResized;
}

// The shape of a sample of three axes after the first step.
Shape ResizedShape(const Transform& t, Shape shape) {
  if (t.crop == Transform::Crop::kRandomResized) return {shape[0], t.crop_height, t.crop_width};
  if (t.resize_height > 0) shape[1] = t.resize_height;
  if (t.resize_width > 0) shape[2] = t.resize_width;
  if (t.shorter_side > 0) {
    const int64_t shorter = std::min(shape[1], shape[2]);
    for (const int axis : {1, 2}) shape[axis] = shape[axis] * t.shorter_side / shorter;
  }
  return shape;
}

// Szegedy et al. (2015), section 6. After ten misses, the largest central region of an allowed aspect.
Region RandomRegion(const Transform& t, int64_t height, int64_t width, RandomKey key) {
  for (uint64_t attempt = 0; attempt < 10; ++attempt) {
    const RandomKey draw = key.Fork(attempt);
    const double area = static_cast<double>(height * width) *
                        std::lerp(double{t.min_area}, double{t.max_area}, draw.Uniform(0));
    const double aspect = t.min_aspect * std::pow(double{t.max_aspect} / t.min_aspect, draw.Uniform(1));
    const int64_t h = std::llround(std::sqrt(area / aspect));
    const int64_t w = std::llround(std::sqrt(area * aspect));
    if (h >= 1 && h <= height && w >= 1 && w <= width) {
      return {draw.Below(2, height - h + 1), draw.Below(3, width - w + 1), h, w};
    }
  }
  const auto h = std::clamp<int64_t>(std::llround(static_cast<double>(width) / t.min_aspect), 1, height);
  const auto w = std::clamp<int64_t>(std::llround(static_cast<double>(height) * t.max_aspect), 1, width);
  return {(height - h) / 2, (width - w) / 2, h, w};
}

void CheckPerChannel(const std::vector<float>& values, std::string_view name, const Shape& shape) {
  const int64_t channels = Grid(shape).channels;
  if (values.size() <= 1 || std::ssize(values) == channels) return;
  throw InputError(
      fmt::format("there are {} {} values for samples of shape {}. Give one, or one a channel ({}).",
                  values.size(), name, SampleShapeText(shape), channels));
}

std::vector<float> RepeatAlongRow(const std::vector<float>& values, float absent, const Grid& grid) {
  std::vector<float> row(grid.width * grid.channels, absent);
  for (size_t i = 0; !values.empty() && i < row.size(); ++i) row[i] = values[i % values.size()];
  return row;
}

// Copies `count` pixels of one row, from (y, x) on, and interleaves their channels.
template <typename T>
void GatherPixels(const T* values, bool interleaved, const Grid& in, int64_t y, int64_t x, int64_t count,
                  float* out) {
  const int64_t first = y * in.width + x;
  if (interleaved || in.channels == 1 || in.height * in.width == 1) {
    std::copy_n(values + first * in.channels, count * in.channels, out);
    return;
  }
  for (int64_t c = 0; c < in.channels; ++c) {
    const T* plane = values + c * in.height * in.width + first;
    for (int64_t i = 0; i < count; ++i) out[i * in.channels + c] = plane[i];
  }
}

// One row of the result, from (y, x) on. What lies outside the sample is zero.
void GatherRow(const Sample& sample, const Grid& in, int64_t y, int64_t x, int64_t width, float* out) {
  const int64_t begin = std::max<int64_t>(x, 0);
  const int64_t count = y >= 0 && y < in.height ? std::min(x + width, in.width) - begin : 0;
  if (count < width) std::fill_n(out, width * in.channels, 0.0f);
  if (count <= 0) return;
  out += (begin - x) * in.channels;
  if (sample.form == Sample::Form::kFloats) {
    GatherPixels(sample.floats.data(), false, in, y, begin, count, out);
  } else {
    GatherPixels(sample.bytes.data(), sample.form == Sample::Form::kPixels, in, y, begin, count, out);
  }
}

void MirrorRow(float* row, int64_t width, int64_t channels) {
  for (int64_t left = 0, right = width - 1; left < right; ++left, --right) {
    std::swap_ranges(row + left * channels, row + (left + 1) * channels, row + right * channels);
  }
}

}  // namespace

Shape TransformedShape(const Transform& t, const Shape& stored) {
  CheckSampleShape(stored);
  CheckPerChannel(t.mean, "mean", stored);
  CheckPerChannel(t.scale, "scale", stored);
  if (stored.size() != 3) {
    if (!Resizes(t) && t.pad == 0 && t.crop_height == 0 && t.crop_width == 0 && !t.mirror) return stored;
    throw InputError(fmt::format(
        "resizing, padding, cropping and mirroring need samples of [channels, height, width], not {}.",
        SampleShapeText(stored)));
  }
  Shape shape = ResizedShape(t, stored);
  for (const int axis : {1, 2}) shape[axis] += 2 * t.pad;
  CheckSampleShape(shape);
  Shape cropped = {shape[0], t.crop_height > 0 ? t.crop_height : shape[1],
                   t.crop_width > 0 ? t.crop_width : shape[2]};
  if (cropped[1] > shape[1] || cropped[2] > shape[2]) {
    throw InputError(
        fmt::format("a crop of {}x{} does not fit in a sample of {}x{}. Crop less, or resize or pad.",
                    cropped[1], cropped[2], shape[1], shape[2]));
  }
  return cropped;
}

Transformer::Transformer(Transform transform, const Shape& stored, Notices& notices)
    : transform_(std::move(transform)), stored_(stored), shape_(TransformedShape(transform_, stored)) {
  if (!transform_.mean_file.empty()) LoadMeanFile(notices);
  mean_row_ = RepeatAlongRow(transform_.mean, 0, Grid(shape_));
  scale_row_ = RepeatAlongRow(transform_.scale, 1, Grid(shape_));
}

void Transformer::LoadMeanFile(Notices& notices) {
  const std::string name = transform_.mean_file.string();
  const Sample mean = ReadMeanFile(transform_.mean_file);
  const Grid grid(mean.shape);
  const bool sizes_vary = transform_.shorter_side > 0 || transform_.crop == Transform::Crop::kRandomResized;
  const Shape wanted = stored_.size() == 3 ? ResizedShape(transform_, stored_) : stored_;
  const Grid in(wanted);
  if (grid.channels != in.channels || (!sizes_vary && (grid.height != in.height || grid.width != in.width))) {
    throw InputError(fmt::format("{}: the mean has shape {}, but the samples have {} before the crop.", name,
                                 SampleShapeText(mean.shape), SampleShapeText(wanted)));
  }

  const int64_t area = grid.height * grid.width;
  transform_.mean.clear();
  for (auto plane = mean.floats.begin(); plane != mean.floats.end(); plane += area) {
    transform_.mean.push_back(
        static_cast<float>(std::accumulate(plane, plane + area, 0.0) / static_cast<double>(area)));
  }
  if (sizes_vary) {
    notices.Add(name +
                ": the images are resized to varying scales, so each channel's average is subtracted.");
    return;
  }
  // The padding has no mean of its own, and takes each channel's average.
  const int64_t pad = transform_.pad;
  const int64_t width = in.width + 2 * pad;
  mean_image_ = RepeatAlongRow(transform_.mean, 0, Grid({in.channels, (in.height + 2 * pad) * width}));
  for (int64_t y = 0; y < in.height; ++y) {
    GatherRow(mean, in, y, 0, in.width, &mean_image_[((y + pad) * width + pad) * in.channels]);
  }
}

void Transformer::CheckSize(const Shape& stored) const {
  if (stored == stored_) return;
  const bool comparable = stored.size() == 3 && stored_.size() == 3 && stored[0] == stored_[0];
  if (comparable && TransformedShape(transform_, stored) == shape_ &&
      (mean_image_.empty() || ResizedShape(transform_, stored) == ResizedShape(transform_, stored_))) {
    return;
  }
  throw InputError(
      fmt::format("its shape is {}, but the first record's is {}. All samples must have one size, unless "
                  "they are resized, or cropped without a mean file.",
                  SampleShapeText(stored), SampleShapeText(stored_)));
}

void Transformer::Resize(Sample& sample, RandomKey key, Sample& spare) const {
  const Shape target = ResizedShape(transform_, sample.shape);
  const bool random = transform_.crop == Transform::Crop::kRandomResized;
  if (!random && target == sample.shape) return;
  if (sample.form == Sample::Form::kFloats) {
    throw InputError(fmt::format("it holds floats of shape {}, and only 8-bit images can be resized to {}.",
                                 SampleShapeText(sample.shape), SampleShapeText(target)));
  }
  const Region region =
      random ? RandomRegion(transform_, sample.shape[1], sample.shape[2], key.Fork(kDrawRegion))
             : Region{0, 0, sample.shape[1], sample.shape[2]};
  // Caffe's new_height and new_width are bilinear; GxM's augmentation is bicubic.
  const bool cubic = random || transform_.shorter_side > 0;
  ResizeImage(sample, region, target[1], target[2], cubic ? Filter::kCubic : Filter::kLinear, spare);
  std::swap(sample, spare);
}

void Transformer::Apply(Sample& sample, RandomKey key, float* out, Sample& spare) const {
  CheckSize(sample.shape);
  if (Resizes(transform_)) Resize(sample, key, spare);

  const Grid in(sample.shape);
  const Grid result(shape_);
  const int64_t pad = transform_.pad;
  const auto start = [&](int64_t slack, Draw draw) {
    return transform_.crop == Transform::Crop::kCentre ? slack / 2 : key.Below(draw, slack + 1);
  };
  const int64_t top = start(in.height + 2 * pad - result.height, kDrawTop);
  const int64_t left = start(in.width + 2 * pad - result.width, kDrawLeft);
  const bool mirror = transform_.mirror && key.Below(kDrawMirror, 2) == 1;

  const int64_t row_values = result.width * in.channels;
  const float* scale = scale_row_.data();
  for (int64_t y = top; y < top + result.height; ++y, out += row_values) {
    GatherRow(sample, in, y - pad, left - pad, result.width, out);
    const float* mean = mean_image_.empty() ? mean_row_.data()
                                            : &mean_image_[(y * (in.width + 2 * pad) + left) * in.channels];
    for (int64_t i = 0; i < row_values; ++i) out[i] = (out[i] - mean[i]) * scale[i];
    if (mirror) MirrorRow(out, result.width, in.channels);
  }
}

}  // namespace numagrad
