#include <gmock/gmock.h>

#include "tests/cli/parity_cases.h"
#include "tests/support/process.h"

namespace numagrad::testing {
namespace {

void Replay(const std::string& name, std::vector<std::string> flags, size_t first_iteration = 0) {
  const TempDir folder;
  CopyParityCase(name, folder.path());
  flags.insert(flags.begin(), {"train", "-solver", "solver.prototxt", "--metrics=metrics.jsonl"});
  const ProcessResult result = RunNumagrad(flags, folder.path());
  ASSERT_EQ(result.status, 0) << result.err;
  ExpectCaffesResults(folder.path(), first_iteration);
}

class EveryParityCase : public ::testing::TestWithParam<std::string> {
  void SetUp() override { SKIP_WITHOUT_SHARED_FILES(); }
};

TEST_P(EveryParityCase, MatchesCaffeOnOneDomain) {
  Replay(GetParam(), {"-weights", "init.caffemodel", "--domains=1"});
}
TEST_P(EveryParityCase, MatchesCaffeOnTwoDomains) {
  Replay(GetParam(), {"-weights", "init.caffemodel", "--domains=2"});
}
TEST_P(EveryParityCase, MatchesCaffeOnFourDomainsOfFourThreads) {
  Replay(GetParam(), {"-weights", "init.caffemodel", "--domains=4", "--threads=16"});
}
TEST_P(EveryParityCase, MatchesCaffeOnThePlainPath) {
  Replay(GetParam(), {"-weights", "init.caffemodel", "--plain", "--layer-kernels=onednn", "--isa=portable"});
}

INSTANTIATE_TEST_SUITE_P(, EveryParityCase, ::testing::ValuesIn(ParityCaseNames()),
                         [](const auto& test) { return test.param; });

TEST(Parity, ResumesFromCaffesSolverState) {
  SKIP_WITHOUT_SHARED_FILES();
  for (const char* domains : {"1", "2"})
    Replay("resume", {"-snapshot", "half_iter_5.solverstate", "--domains", domains}, 5);
}

TEST(Parity, TheTestCommandScoresCaffesWeights) {
  SKIP_WITHOUT_SHARED_FILES();
  const ProcessResult result =
      RunNumagrad({"test", "-model", "net.prototxt", "-weights", "final.caffemodel", "-iterations", "3"},
                  SharedDir() / "nets/lenet");
  EXPECT_THAT(result.out, ::testing::StartsWith("accuracy = 0.833333\nloss = 0.89542")) << result.err;
}

}  // namespace
}  // namespace numagrad::testing
