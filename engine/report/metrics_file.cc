#include "engine/report/metrics_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "solver/error.h"

namespace numagrad {
namespace {

// The shortest text that reads back exactly. JSON has no NaN or infinity.
std::string JsonNumber(double value) { return std::isfinite(value) ? nlohmann::json(value).dump() : "null"; }

std::string JsonOutputs(const std::vector<Output>& outputs) {
  std::vector<std::string> members;
  for (const Output& output : outputs) {
    const std::string name =
        nlohmann::json(output.name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    const std::string value =
        output.values.size() == 1 ? JsonNumber(output.values[0]) : nlohmann::json(output.values).dump();
    members.push_back(name + ": " + value);
  }
  return fmt::format("{{{}}}", fmt::join(members, ", "));
}

// The length of the whole lines that precede the first from `iteration` on.
uintmax_t BytesBefore(const std::filesystem::path& path, int64_t iteration) {
  std::ifstream file(path, std::ios::binary);
  uintmax_t bytes = 0;
  for (std::string line; std::getline(file, line) && !file.eof(); bytes += line.size() + 1) {
    const nlohmann::json record = nlohmann::json::parse(line, nullptr, false);
    if (record.contains("iter") && record["iter"].is_number() && record["iter"] >= iteration) break;
  }
  return bytes;
}

}  // namespace

void MetricsFile::Start(const RunOutline& outline) {
  outline_ = outline;
  std::error_code error;
  const bool is_the_log =
      equivalent(file_.path(), "/dev/stdout", error) || equivalent(file_.path(), "/dev/stderr", error);
  if (is_the_log || !is_regular_file(file_.path(), error)) return;
  for (const char* extension : {".prototxt", ".safetensors", ".caffemodel", ".solverstate", ".npy"}) {
    if (file_.path().extension() != extension || is_empty(file_.path(), error)) continue;
    throw InputError(fmt::format("{} would be lost: give --metrics another name.", file_.path().string()));
  }
  resize_file(file_.path(),
              outline.first_iteration == 0 ? 0 : BytesBefore(file_.path(), outline.first_iteration), error);
  if (error) throw InputError(fmt::format("cannot rewrite {}: {}.", file_.path().string(), error.message()));
}

void MetricsFile::Add(const StepReport& step, double samples_per_second) {
  std::string line = fmt::format(
      R"({{"event": "train", "iter": {}, "loss": {}, "lr": {}, "samples_per_s": {})", step.iteration,
      JsonNumber(step.loss), JsonNumber(step.update.rate), JsonNumber(samples_per_second));
  if (outline_.epoch_iterations > 0) line += R"(, "epoch": )" + JsonNumber(outline_.Epoch(step.iteration));
  if (step.update.gradient_norm) line += R"(, "gradient_norm": )" + JsonNumber(*step.update.gradient_norm);
  if (step.update.skipped) line += R"(, "skipped": true)";
  if (step.outputs.size() > 1) line += R"(, "outputs": )" + JsonOutputs(step.outputs);
  file_.Append(line + "}\n");
}

void MetricsFile::Add(const TestReport& test) {
  std::string line = fmt::format(R"({{"event": "test", "iter": {}, "outputs": {})", test.iteration,
                                 JsonOutputs(test.result.outputs));
  if (outline_.has_several_tests()) line += fmt::format(R"(, "net": {})", test.net);
  file_.Append(line + "}\n");
}

}  // namespace numagrad
