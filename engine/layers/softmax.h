#pragma once

#include "engine/layers/layout.h"

namespace numagrad {

void Softmax(const AxisView& view, const float* x, float* y);

}  // namespace numagrad
