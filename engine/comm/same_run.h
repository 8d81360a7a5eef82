// Ranks that disagree about the run would wait for each other for ever, or train something that no one asked
// for. Paths are not compared: each host may have its own copy of the data.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/comm/communicator.h"
#include "engine/config/run_spec.h"
#include "engine/net/graph.h"

namespace numagrad {

// What must be the same on all ranks: names and their values.
using RunFacts = std::vector<std::pair<std::string, std::string>>;

// The solver's settings, and each net's layers.
RunFacts FactsOfRun(const RunSpec& run);

// What only the opened data tells: its length and shapes.
void AddFactsOfGraph(const Graph& graph, RunFacts& facts);

// Throws InputError on all ranks, with the first difference from rank 0.
void RequireSameFacts(const RunFacts& facts, Communicator& ranks);

}  // namespace numagrad
