#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeTimeCommand() { return nullptr; }

}  // namespace numagrad
