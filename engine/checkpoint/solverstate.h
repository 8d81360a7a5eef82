#pragma once

#include <filesystem>

#include "engine/checkpoint/caffe_file.h"
#include "engine/config/run_spec.h"
#include "engine/net/training_state.h"

namespace numagrad::checkpoint {

// The .caffemodel that goes with a .solverstate, which may have moved along with it. Throws InputError.
std::filesystem::path FindLearnedNet(const std::filesystem::path& solverstate, const CaffeSolverState& saved);

// All but the weights. As in Caffe, whose file lacks the position, the data starts again at its first record.
// Throws an InputError with the cause alone.
void RestoreSolverState(const DataFile& file, const CaffeSolverState& saved, const RunSpec& run,
                        TrainingState& state);

}  // namespace numagrad::checkpoint
