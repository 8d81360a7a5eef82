#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "engine/comm/communicator.h"
#include "solver/error.h"

namespace numagrad {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Launchers : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) unsetenv(name);
  }
};

TEST_F(Launchers, AProcessInABatchScriptIsNoRank) {
  setenv("SLURM_NTASKS", "8", 1);
  EXPECT_FALSE(DetectLaunch());
}

TEST_F(Launchers, MpirunInsideASlurmJobCountsItsOwnRanks) {
  setenv("SLURM_STEP_NUM_TASKS", "2", 1);
  setenv("SLURM_PROCID", "1", 1);
  setenv("OMPI_COMM_WORLD_SIZE", "6", 1);
  setenv("OMPI_COMM_WORLD_RANK", "4", 1);
  const Launch launch = DetectLaunch().value_or(Launch());
  EXPECT_EQ(launch.size, 6);
  EXPECT_EQ(launch.rank, 4);
}

TEST_F(Launchers, ABuildWithoutMpiRefusesToBeOneOfSeveralRanks) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    setenv(name, "3", 1);
    EXPECT_THAT([] { JoinRanks(DetectLaunch().value_or(Launch())); },
                ThrowsMessage<InputError>(
                    AllOf(HasSubstr("one of 3 ranks"), HasSubstr(name), HasSubstr("built without MPI"))));
    unsetenv(name);
  }
}

}  // namespace
}  // namespace numagrad
