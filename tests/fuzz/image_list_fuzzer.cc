// Reads each input as a list of images, in Caffe's form and in GxM's.
#include "engine/data/image_source.h"
#include "tests/fuzz/input_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const numagrad::testing::InputFile file({data, size});
  // No path below a file exists, so whatever the list names, nothing else is opened.
  const std::string root = file.path() + "/";
  numagrad::Notices notices;
  numagrad::testing::MayRefuse([&] { numagrad::OpenImageList(file.path(), root, notices); });
  numagrad::testing::MayRefuse([&] { numagrad::OpenRawImageList(file.path(), root, notices); });
  return 0;
}
