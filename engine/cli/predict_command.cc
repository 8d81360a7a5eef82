#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakePredictCommand() { return nullptr; }

}  // namespace numagrad
