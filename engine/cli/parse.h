#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/cli/command.h"

namespace numagrad {

// The command that the arguments name, with its flags filled in. Null if they asked only for help or the
// version, which has then been printed. Throws InputError.
std::unique_ptr<Command> ParseCommandLine(std::vector<std::string> arguments);

}  // namespace numagrad
