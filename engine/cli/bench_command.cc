#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeBenchCommand() { return nullptr; }

}  // namespace numagrad
