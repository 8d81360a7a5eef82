// A run's net and settings as text, for a snapshot to keep and a resumed run to compare.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/tensor_file.h"
#include "engine/config/run_spec.h"

namespace numagrad::checkpoint {

// A row for each layer that shapes what the weights mean: its name, and what it computes from what.
// Data, losses' weights and multipliers are left out: a run may go on with others.
TextTable DescribeNet(const NetSpec& net);

std::optional<std::string> FirstNetDifference(const TextTable& saved, const TextTable& now);

// A row for each setting that may change at a resume: its name and value.
TextTable DescribeSettings(const RunSpec& run);

// "base_lr 0.1 -> 0.01" for each.
std::vector<std::string> ChangedSettings(const TextTable& saved, const TextTable& now);

}  // namespace numagrad::checkpoint
