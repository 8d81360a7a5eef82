#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace numagrad {

// "1.5 GiB".
std::string DescribeBytes(size_t bytes);

// "1 core", "56 cores".
std::string DescribeCount(size_t count, std::string_view noun);

// "0-3,8,10-11", as taskset and numactl take it.
std::string DescribeIds(std::vector<int> ids);

}  // namespace numagrad
