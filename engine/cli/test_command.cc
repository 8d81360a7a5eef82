#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeTestCommand() { return nullptr; }

}  // namespace numagrad
