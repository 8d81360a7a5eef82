#pragma once

#include <string>
#include <vector>

#include "engine/net/graph.h"

namespace numagrad {

// Makes the net's nodes and blobs, binds each bottom to its top, and puts the nodes in running order: the
// file's, wherever that works. A node that cannot be wired is left out, with a line in `problems`.
Graph Wire(const NetSpec& net, std::vector<std::string>& problems);

}  // namespace numagrad
