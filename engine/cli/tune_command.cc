#include "engine/cli/command.h"

namespace numagrad {

std::unique_ptr<Command> MakeTuneCommand() { return nullptr; }

}  // namespace numagrad
