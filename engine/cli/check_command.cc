#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeCheckCommand() { return nullptr; }

}  // namespace numagrad
