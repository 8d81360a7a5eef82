#pragma once

#include <cstdint>
#include <functional>

namespace numagrad {

enum class Squash { kSigmoid, kTanH };

// oneDNN's vector code for y = f(x) over `count` floats.
std::function<void(const float* x, float* y)> MakeSquashKernel(Squash squash, int64_t count);

}  // namespace numagrad
