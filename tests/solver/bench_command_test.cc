#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/process.h"

namespace numagrad::testing {
namespace {

ProcessResult Bench(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"bench", "--rounds", "1"});
  return RunNumagrad(arguments, ".");
}

nlohmann::json BenchJson(std::vector<std::string> arguments) {
  arguments.insert(arguments.end(), {"--params", "10k", "--json"});
  const ProcessResult result = Bench(arguments);
  EXPECT_EQ(result.status, 0) << result.err;
  return nlohmann::json::parse(result.out);
}

TEST(BenchCommand, ReportsTheBytesThatEachStepMustMove) {
  // Gradient in, weight out, and master and state both ways; a clip reads the gradient twice.
  EXPECT_EQ(BenchJson({"--type", "SGD", "--domains", "1"})["bytes_per_parameter"], 4 + 8 + 8);
  EXPECT_EQ(BenchJson({"--type", "sgd", "--precision", "split", "--domains", "1"})["bytes_per_parameter"],
            2 + 8 + 8);
  EXPECT_EQ(BenchJson({"--type", "AdamW", "--precision", "mixed", "--clip", "--domains",
                       "1"})["bytes_per_parameter"],
            4 + 2 + 8 + 16);
  EXPECT_EQ(BenchJson({"--type", "AdamW", "--precision", "compact", "--domains", "2"})["bytes_per_parameter"],
            4 + 2 + 4 + 8);
}

TEST(BenchCommand, ItsFiguresAgreeWithEachOther) {
  const nlohmann::json json =
      BenchJson({"--type", "LAMB", "--precision", "mixed", "--three-pass", "--tensors", "7"});
  EXPECT_EQ(json["params"], 10'000);
  EXPECT_GT(json["three_pass_ms"], 0);
  const double gb_per_s =
      10'000 * json["bytes_per_parameter"].get<double>() / json["median_ms"].get<double>() / 1e6;
  EXPECT_DOUBLE_EQ(json["limit_fraction"], gb_per_s / json["limit_gb_per_s"].get<double>());
}

TEST(BenchCommand, BadRequestsGetStatus2AndTheCause) {
  const std::pair<std::vector<std::string>, std::string> cases[] = {
      {{"--type", "AdamV", "--params", "1"}, "did you mean"},
      {{"--type", "SGD", "--params", "0"}, "--params is \"0\""},
      {{"--type", "SGD", "--params", "nan"}, "--params is \"nan\""},
      {{"--type", "SGD", "--params", "1,5M"}, "such as"},
      {{"--type", "SGD", "--params", "1e13"}, "Use fewer"},
      {{"--type", "SGD", "--params", "1", "--precision", "fp16"}, "fp32, mixed, split, compact"},
  };
  for (const auto& [arguments, cause] : cases) {
    const ProcessResult result = Bench(arguments);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, ::testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace numagrad::testing
