#include "engine/data/open_source.h"

#include <fmt/format.h>

#include "engine/data/hdf5_source.h"
#include "engine/data/idx.h"
#include "engine/data/image_source.h"
#include "engine/data/lmdb_source.h"
#include "engine/data/npy.h"
#include "solver/error.h"

namespace numagrad {
namespace {

std::unique_ptr<Source> OpenArrays(const DataOptions& options, bool labelled,
                                   ArrayFile (*open)(const std::filesystem::path&)) {
  ArrayFile samples = open(options.source);
  std::optional<ArrayFile> labels;
  if (labelled) {
    if (options.label_source.empty()) throw InputError("a second top needs a label_source.");
    labels = open(options.label_source);
    if (labels->size() != samples.size()) {
      throw InputError(fmt::format("{} has {} samples, but {} has {} labels.", options.source.string(),
                                   samples.size(), options.label_source.string(), labels->size()));
    }
  }
  return std::make_unique<ArraySource>(options.source, std::move(samples), std::move(labels));
}

std::unique_ptr<Source> OpenFormat(const DataOptions& options, std::span<const std::string> tops,
                                   Notices& notices) {
  switch (options.format) {
    case DataFormat::kLmdb:
      return OpenLmdb(options.source);
    case DataFormat::kLevelDb:
      break;
    case DataFormat::kImageList:
      return OpenImageList(options.source, options.root_folder, notices);
    case DataFormat::kImageFolder:
      return OpenImageFolder(options.source, notices);
    case DataFormat::kRawImageList:
      return OpenRawImageList(options.source, options.root_folder, notices);
    case DataFormat::kHdf5:
      return OpenHdf5(options.source, tops);
    case DataFormat::kIdx:
      return OpenArrays(options, tops.size() > 1, OpenIdx);
    case DataFormat::kNpy:
      return OpenArrays(options, tops.size() > 1, OpenNpy);
  }
  throw InputError(LevelDbAdvice(options.source));
}

}  // namespace

std::unique_ptr<Source> OpenSource(const DataOptions& options, std::span<const std::string> tops,
                                   Notices& notices) {
  if (tops.empty() || (tops.size() > 2 && options.format != DataFormat::kHdf5)) {
    throw InputError(
        fmt::format("the layer has {} tops, but its source gives samples and labels.", tops.size()));
  }
  std::unique_ptr<Source> source = OpenFormat(options, tops, notices);
  if (source->size() == 0) throw InputError(options.source.string() + ": it is empty: it holds no records.");
  return source;
}

}  // namespace numagrad
