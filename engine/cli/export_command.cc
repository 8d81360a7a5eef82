#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeExportCommand() { return nullptr; }

}  // namespace numagrad
