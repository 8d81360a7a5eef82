#include "engine/data/data_set.h"

#include <fmt/format.h>

#include "engine/data/context.h"
#include "engine/data/image.h"
#include "engine/data/open_source.h"
#include "engine/data/permutation.h"
#include "engine/data/transformer.h"
#include "solver/error.h"

namespace numagrad {
namespace {

enum StreamBranch : uint64_t { kOrderBranch, kAugmentationBranch };

Shape DecodedShape(const DataOptions& options, Shape stored) {
  const bool images = options.format == DataFormat::kImageList || options.format == DataFormat::kImageFolder;
  if (images && options.channels > 0 && stored.size() == 3) stored[0] = options.channels;
  return stored;
}

}  // namespace

std::vector<Shape> TopShapes(const DataOptions& options, size_t top_count, const Shape& stored) {
  std::vector<Shape> shapes(top_count);
  shapes.at(0) = InContext(options.source_origin.ToString(), [&] {
    return TransformedShape(options.transform, DecodedShape(options, stored));
  });
  return shapes;
}

DataSet::DataSet(const DataOptions& options, std::span<const std::string> tops, Notices& notices)
    : origin_(options.source_origin.ToString()),
      first_record_(options.first_record),
      channels_(options.channels),
      shuffle_(options.shuffle) {
  InContext(origin_, [&] { Open(options, tops, notices); });
}

DataSet::~DataSet() = default;

void DataSet::Open(const DataOptions& options, std::span<const std::string> tops, Notices& notices) {
  source_ = OpenSource(options, tops, notices);
  const int64_t rest = source_->size() - first_record_;
  size_ = options.record_count > 0 ? options.record_count : rest;
  if (rest <= 0 || size_ > rest) {
    throw InputError(fmt::format("first_record {} and record_count {} reach past the {} records of {}.",
                                 first_record_, options.record_count, source_->size(),
                                 options.source.string()));
  }

  Record first;
  first.tops.resize(tops.size());
  InContext(Describe(0), [&] { Read(0, first); });
  stored_shape_ = first.tops[0].shape;
  // A set of colour images often has a few grey ones.
  if (channels_ == 0 && stored_shape_.size() == 3 && stored_shape_[0] == 3) channels_ = 3;
  for (const Sample& sample : first.tops) {
    const Transform transform = shapes_.empty() ? options.transform : Transform();
    InContext(Describe(0), [&] { shapes_.push_back(TransformedShape(transform, sample.shape)); });
    transformers_.emplace_back(transform, sample.shape, notices);
  }
  if (options.stored &&
      TransformedShape(options.transform, DecodedShape(options, *options.stored)) != shapes_[0]) {
    throw InputError(fmt::format("{}: its shape is {}, but the net declares {}.", Describe(0),
                                 SampleShapeText(stored_shape_), SampleShapeText(*options.stored)));
  }
}

bool DataSet::ShapesVary() const {
  constexpr int64_t kProbes = 32;
  Record probe;
  probe.tops.resize(shapes_.size());
  for (int64_t record = size_ - 1; record > 0; record -= 1 + size_ / kProbes) {
    Read(record, probe);
    if (probe.tops[0].shape != stored_shape_) return true;
  }
  return false;
}

std::vector<std::string> DataSet::ClassNames() const { return source_->ClassNames(); }

int64_t DataSet::RecordAt(int64_t position, RandomKey key) const {
  const int64_t index = position % size_;
  if (!shuffle_) return index;
  return Permute(index, size_, key.Fork(kOrderBranch).Fork(static_cast<uint64_t>(position / size_)));
}

std::string DataSet::Describe(int64_t record) const { return source_->Describe(first_record_ + record); }

void DataSet::Read(int64_t record, Record& scratch) const {
  source_->Read(first_record_ + record, scratch);
  Sample& sample = scratch.tops[0];
  if (sample.form != Sample::Form::kEncoded) return;
  DecodeImage(sample.bytes, channels_, scratch.spare);
  std::swap(sample, scratch.spare);
}

void DataSet::Load(int64_t position, RandomKey key, std::span<float* const> tops, Record& scratch) const {
  const int64_t record = RecordAt(position, key);
  const RandomKey augmentation = key.Fork(kAugmentationBranch).Fork(static_cast<uint64_t>(position));
  scratch.tops.resize(shapes_.size());
  try {
    Read(record, scratch);
    for (size_t i = 0; i < shapes_.size(); ++i) {
      transformers_[i].Apply(scratch.tops[i], augmentation, tops[i], scratch.spare);
    }
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}: {}", origin_, Describe(record), error.what()));
  }
}

}  // namespace numagrad
