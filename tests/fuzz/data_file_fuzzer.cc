// Gives each input to every reader of binary data: IDX, .npy, LMDB with its records, mean files and Exif.
#include <algorithm>
#include <vector>

#include "engine/data/caffe_formats.h"
#include "engine/data/data_set.h"
#include "engine/data/exif.h"
#include "tests/fuzz/input_file.h"

namespace numagrad::testing {
namespace {

void ReadSomeRecords(DataFormat format, const std::string& path) {
  Notices notices;
  const DataOptions options{.format = format, .source = path, .label_source = path, .shuffle = true};
  const DataSet data(options, std::vector<std::string>{"data", "label"}, notices);
  std::vector<float> sample(Count(data.shapes()[0])), label(Count(data.shapes()[1]));
  Record scratch;
  for (int64_t position = 0; position < std::min<int64_t>(data.size(), 8); ++position) {
    MayRefuse([&] { data.Load(position, RandomKey(1), std::vector{sample.data(), label.data()}, scratch); });
  }
}

void ReadAsEveryFormat(std::span<const uint8_t> content) {
  const InputFile file(content);
  for (const DataFormat format : {DataFormat::kIdx, DataFormat::kNpy, DataFormat::kLmdb}) {
    MayRefuse([&] { ReadSomeRecords(format, file.path()); });
  }
  MayRefuse([&] { ReadMeanFile(file.path()); });
  Sample sample;
  MayRefuse([&] { ParseDatum(content, sample); });
  sample = {.form = Sample::Form::kPixels, .shape = {1, 2, 3}, .bytes = std::vector<uint8_t>(6)};
  MakeUpright(ExifOrientation(content), sample);
}

}  // namespace
}  // namespace numagrad::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  numagrad::testing::ReadAsEveryFormat({data, size});
  return 0;
}
