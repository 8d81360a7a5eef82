// Reads the input as weights, as our snapshot and as Caffe's. Only InputError may come out.
#include <cstdint>
#include <cstring>
#include <string>

#include "engine/checkpoint/checksum.h"
#include "engine/checkpoint/snapshot_format.h"
#include "engine/checkpoint/solverstate.h"
#include "engine/checkpoint/weights.h"
#include "tests/checkpoint/memory_state.h"
#include "tests/fuzz/input_file.h"

namespace numagrad::testing {
namespace {

// No mutation would get past the header's checksum by chance.
std::string WithHeaderChecksum(std::string bytes) {
  uint64_t length = 0;
  if (bytes.size() < 16 || !checkpoint::TensorFile::Recognizes(bytes)) return bytes;
  std::memcpy(&length, bytes.data(), sizeof length);
  if (length > bytes.size() - 16) return bytes;
  checkpoint::Checksum checksum;
  checksum.Add(std::string_view(bytes).substr(0, sizeof length + length));
  return bytes.replace(bytes.size() - 8, 8, checksum.Finish());
}

void ReadInEveryWay(const std::filesystem::path& path) {
  const RunSpec run = MemoryState::Run();
  MemoryState state;
  Notices notices;
  MayRefuse([&] { LoadWeights({&path, 1}, state, notices); });
  MayRefuse([&] { checkpoint::SnapshotReader(DataFile(path)).Restore(run, state); });
  MayRefuse([&] {
    const DataFile file(path);
    checkpoint::RestoreSolverState(file, checkpoint::IndexSolverState(file), run, state);
  });
}

}  // namespace
}  // namespace numagrad::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace testing = numagrad::testing;
  const std::string bytes = testing::WithHeaderChecksum({reinterpret_cast<const char*>(data), size});
  const testing::InputFile file({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
  testing::ReadInEveryWay(file.path());
  return 0;
}
