#pragma once

#include <cstdint>
#include <span>

#include "engine/data/record.h"

namespace numagrad {

// The orientation, 1 to 8, in a JPEG's APP1 segment. 1, upright, if it gives none.
int ExifOrientation(std::span<const uint8_t> segment);

// Turns and flips interleaved pixels that were stored in that orientation.
void MakeUpright(int orientation, Sample& image);

}  // namespace numagrad
