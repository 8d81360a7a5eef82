#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeTopologyCommand() { return nullptr; }

}  // namespace numagrad
