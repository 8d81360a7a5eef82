// What makes ranks, each with its own batch, compute what one process would on all of their batches.
#pragma once

#include "engine/comm/communicator.h"
#include "engine/net/net.h"

namespace numagrad {

// The ranks' losses and gradients are averaged, so this weights the losses that are sums over the batch by
// the count of ranks. Says where the result will differ from one process's all the same.
void PrepareForRanks(Graph& training, int ranks, bool sync_batch_norm, Notices& notices);

// Makes each rank's result the mean over all, where this rank's stands for `weight` out of `total`.
void CombineResults(double weight, double total, Communicator& ranks, PassResult& result);

// For a pass of the prepared training net.
void CombineTrainingResults(const Graph& training, Communicator& ranks, PassResult& result);

// Gives every rank's first domain the BatchNorm statistics of rank 0, which is what tests and snapshots use.
void CopyStatisticsOfFirstRank(Model& model, Communicator& ranks);

}  // namespace numagrad
