#pragma once

#include <cstdint>
#include <string>

#include "engine/checkpoint/atomic_file.h"
#include "engine/net/param_table.h"

namespace numagrad::checkpoint {

uint64_t CaffemodelBytes(const std::string& net_name, const ParamTable& table);

// Each layer that has parameters, with its name, type and blobs. Syncs the file.
void WriteCaffemodel(const std::string& net_name, ParamAccess& params, AtomicFile& file);

}  // namespace numagrad::checkpoint
