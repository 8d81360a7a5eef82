#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeConvertCommand() { return nullptr; }

}  // namespace numagrad
