// Reads the input as a net, as a solver with a net beside it, and as an override. Only InputError may come
// out.
#include <cstdint>
#include <string>

#include "engine/config/load.h"
#include "tests/fuzz/input_file.h"

namespace {

numagrad::testing::InputFile FileOf(std::string_view text) {
  return numagrad::testing::InputFile({reinterpret_cast<const uint8_t*>(text.data()), text.size()});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using numagrad::testing::MayRefuse;
  const std::string text(reinterpret_cast<const char*>(data), size);
  const auto input = FileOf(text), solver = FileOf("learning_rate: 0.1 max_epochs: 2 warmup_lr: 0.01");
  const auto net =
      FileOf("node { type: 'DummyData' top: 'x' dummy_data_param { shape { dim: [9, 2, 1, 1, 1] } } }");
  const auto count = [](const numagrad::DataOptions& /*data*/, const auto& /*tops*/) { return int64_t{7}; };
  numagrad::Notices notices;

  MayRefuse([&] {
    LoadRun({.solver_file = solver.path(), .net_file = input.path(), .count_records = count}, notices);
  });
  MayRefuse([&] { ParseNet(text, "net", {}, notices); });
  // A solver can name any file as a net, and the fuzzer is to read none but its own.
  if (text.find("test_net") != std::string::npos) return 0;
  MayRefuse([&] { LoadRun({.solver_file = input.path(), .net_file = net.path()}, notices); });
  MayRefuse(
      [&] { LoadRun({.solver_file = solver.path(), .net_file = net.path(), .overrides = {text}}, notices); });
  return 0;
}
