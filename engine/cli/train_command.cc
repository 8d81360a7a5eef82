#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeTrainCommand() { return nullptr; }

}  // namespace numagrad
