#pragma once

#include "solver/function_ref.h"

namespace numagrad {

// Runs `action` in a forked copy of this process, and rethrows what it throws as an InputError. Returns false
// if the child crashed or computed for 20 seconds. `action` must need no lock that another thread may hold.
bool RunInChildProcess(FunctionRef<void()> action);

}  // namespace numagrad
