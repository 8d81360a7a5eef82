#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <fstream>

#include "engine/report/metrics_file.h"
#include "solver/error.h"
#include "tests/support/files.h"

namespace numagrad::testing {
namespace {

class Metrics : public ::testing::Test {
 protected:
  // Steps from `first` to `last`, with a test before every second one.
  std::string Train(int64_t first, int64_t last) {
    MetricsFile file(path, notices);
    file.Start({.first_iteration = first, .accuracies = {""}});
    for (int64_t i = first; i < last; ++i) {
      if (i % 2 == 0) file.Add(TestReport{.iteration = i});
      file.Add(StepReport{.iteration = i}, 1);
    }
    file.Close();
    return ReadFile(path);
  }

  TempDir dir;
  std::filesystem::path path = dir / "new folder/metrics.jsonl";
  Notices notices;
};

TEST_F(Metrics, NumbersReadBackExactlyAndNamesStayText) {
  MetricsFile file(path, notices);
  file.Start({.epoch_iterations = 8, .accuracies = {"", ""}});
  file.Add(StepReport{.iteration = 4, .loss = 0.1 + 0.2, .update = {.rate = 1e-5}}, 6100.5);
  file.Add(TestReport{
      .iteration = 5, .net = 1, .result = {.outputs = {{"a\"\n\xff", {NAN}}, {"b", {1, INFINITY}}}}});
  EXPECT_EQ(
      ReadFile(path),
      R"({"event": "train", "iter": 4, "loss": 0.30000000000000004, "lr": 1e-05, "samples_per_s": 6100.5, "epoch": 0.5})"
      "\n"
      R"({"event": "test", "iter": 5, "outputs": {"a\"\n�": null, "b": [1.0,null]}, "net": 1})"
      "\n");
}

TEST_F(Metrics, AResumedRunsFileEqualsTheUnbrokenOnes) {
  const std::string unbroken = Train(0, 8);
  for (const int64_t snapshot : {2, 3, 5}) {
    Train(0, 5);
    std::ofstream(path, std::ios::app) << R"({"event": "train", "it)";  // Killed in the middle of a line.
    EXPECT_EQ(Train(snapshot, 8), unbroken) << snapshot;
  }
}

TEST_F(Metrics, ARunThatNeverStartsLeavesTheFileAlone) {
  const std::string earlier = Train(0, 2);
  const MetricsFile refused_before_its_first_step(path, notices);
  EXPECT_EQ(ReadFile(path), earlier);
}

TEST_F(Metrics, ABadPathFailsAtOnceAndAFullDiskOnlyAtTheEnd) {
  EXPECT_THROW(MetricsFile(dir.path(), notices), InputError);
  MetricsFile file("/dev/full", notices);
  file.Start({});
  file.Add(StepReport{}, 1);
  file.Add(StepReport{}, 1);
  EXPECT_THAT(notices.counts(),
              ::testing::ElementsAre(::testing::Pair(::testing::HasSubstr("No space left"), 1)));
  EXPECT_THROW(file.Close(), Error);
}

}  // namespace
}  // namespace numagrad::testing
