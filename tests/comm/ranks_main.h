// These tests run on every rank at once. They use EXPECT alone, because a rank that left a test early would
// leave the others waiting.
#pragma once

#include <cstdint>

#include "engine/comm/communicator.h"

namespace numagrad::testing {

// Stands in for MPI's 2^31, so that the toy net's larger tensors are past it. The communicator throws rather
// than pass MPI a longer count.
inline constexpr int64_t kLoweredLimit = 4096;

Communicator& World();

}  // namespace numagrad::testing
