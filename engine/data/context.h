#pragma once

#include <string>

#include "solver/error.h"

namespace numagrad {

// Runs `action`, and puts `where` in front of the message of an InputError from it.
template <typename Action>
auto InContext(const std::string& where, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    if (where.empty()) throw;
    throw InputError(where + ": " + error.what());
  }
}

}  // namespace numagrad
