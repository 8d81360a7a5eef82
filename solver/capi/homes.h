#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "solver/function_ref.h"
#include "solver/numa/placement.h"
#include "solver/tensor_spec.h"

namespace numagrad {

// Homes change no more often than this many elements: a huge page of bf16.
inline constexpr int64_t kHomeElements = int64_t{1} << 20;

// How many pages of some memory lie on each node.
using PageLocator = FunctionRef<std::map<int, size_t>(std::span<const std::byte>)>;

// Gives each stretch of `weights` to a domain whose nodes hold most of its pages. Stretches that no domain
// can call its own, being interleaved, elsewhere or never written, go to the domains in turn. Empty if that
// holds for all of them, which leaves the choice to the shard plan.
std::vector<Home> FindHomes(std::span<const std::byte> weights, int element_bytes,
                            const std::vector<Domain>& plan, PageLocator locate);

}  // namespace numagrad
