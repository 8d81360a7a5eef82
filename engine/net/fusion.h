#pragma once

#include "engine/net/graph.h"

namespace numagrad {

// Folds ReLU into Convolution and InnerProduct, and Scale, a two-way sum and ReLU into BatchNorm, wherever
// nothing else reads what lies between. Blobs and parameters keep their numbers.
Graph Fuse(Graph graph);

}  // namespace numagrad
