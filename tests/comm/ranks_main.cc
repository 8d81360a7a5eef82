#include "tests/comm/ranks_main.h"

#include <gtest/gtest.h>

namespace numagrad::testing {
namespace {

Communicator* world = nullptr;

}  // namespace

Communicator& World() { return *world; }

}  // namespace numagrad::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  const auto ranks = numagrad::JoinRanks(numagrad::DetectLaunch().value_or(numagrad::Launch()),
                                         numagrad::testing::kLoweredLimit);
  numagrad::testing::world = ranks.get();
  return RUN_ALL_TESTS();
}
