#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <string>
#include <vector>

#include "engine/checkpoint/snapshots.h"
#include "solver/error.h"
#include "solver/function_ref.h"
#include "tests/checkpoint/memory_state.h"
#include "tests/support/files.h"

namespace numagrad::testing {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CheckpointFixture : public ::testing::Test {
 protected:
  std::vector<std::filesystem::path> SaveAt(int64_t iteration) {
    state.Scramble(iteration);
    return SnapshotWriter(run, state, notices).Save();
  }

  static std::string FailureOf(FunctionRef<void()> action) {
    try {
      action();
    } catch (const Error& error) {
      return error.what();
    }
    return "succeeded";
  }

  std::set<std::string> Files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(dir.path()))
      names.insert(entry.path().filename());
    return names;
  }

  TempDir dir;
  RunSpec run = MemoryState::Run(dir / "run");
  MemoryState state;
  std::vector<std::string> heard;
  Notices notices{[this](const std::string& text) { heard.push_back(text); }};
};

}  // namespace numagrad::testing
