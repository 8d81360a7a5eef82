#pragma once

#include <iostream>
#include <nlohmann/json.hpp>

namespace numagrad {

using Json = nlohmann::ordered_json;

// Names come from the user's files, which need not be UTF-8.
inline void PrintJson(const Json& value) {
  std::cout << value.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace numagrad
