#include "engine/comm/bucket_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <climits>

namespace numagrad {
namespace {

std::vector<FlatParam> LaidOut(const std::vector<int64_t>& sizes) {
  std::vector<FlatParam> params;
  int64_t offset = 0;
  for (const int64_t size : sizes) {
    params.push_back({static_cast<int>(params.size()), {offset, offset + size}});
    offset += RoundUp(size, BucketPlan::kUnit);
  }
  return params;
}

// Checks that each parameter's parts follow each other from its start to its end. Returns each rank's total.
std::vector<int64_t> CheckedShards(const BucketPlan& plan, const std::vector<FlatParam>& params) {
  std::vector<int64_t> shards(plan.ranks());
  for (const FlatParam& param : params) {
    int64_t covered = 0;
    for (const Segment& segment : plan.SegmentsOf(param.param)) {
      for (int rank = 0; rank < plan.ranks(); ++rank) {
        const Range part = plan.PartOf(segment, rank);
        EXPECT_EQ(part.begin, covered);
        covered = part.end;
        shards[rank] += part.size();
      }
    }
    EXPECT_EQ(covered, param.range.size());
  }
  return shards;
}

TEST(BucketPlan, EveryValueHasOneOwnerWhateverTheSizes) {
  const std::vector<FlatParam> params = LaidOut({1, 31, 32, 33, 5000, 7, 224, 225, 256, 257, 1});
  for (const int ranks : {2, 3, 7, 256}) {
    for (const int64_t most : {1, 32, 256, 1 << 18}) {
      const BucketPlan plan(params, ranks, most);
      CheckedShards(plan, params);
      for (const Bucket& bucket : plan.buckets()) EXPECT_LE(bucket.range.size(), std::max<int64_t>(most, 32));
    }
  }
}

TEST(BucketPlan, ATensorPastTwoToThe31TravelsInMessagesThatMpiCanCount) {
  const std::vector<FlatParam> params = LaidOut({10, 3 * (int64_t{1} << 31) + 5, 10});
  const BucketPlan plan(params, 3, BucketPlan::MostBucketValues(3, INT_MAX));
  for (int bucket = 0; bucket < std::ssize(plan.buckets()); ++bucket) {
    for (int rank = 0; rank < 3; ++rank) EXPECT_LE(3 * plan.PartOf(bucket, rank).size() * 4, INT_MAX);
  }
  // A part is off its third by less than a unit, in each of about 16 buckets.
  for (const int64_t shard : CheckedShards(plan, params)) EXPECT_NEAR(shard, 0x1p31, 16 * 32);
}

TEST(BucketPlan, BiasesRideWithTheirWeights) {
  const BucketPlan plan(LaidOut({1 << 20, 512, 1 << 20, 512}), 2, 1 << 18);
  EXPECT_EQ(plan.SegmentsOf(1)[0].bucket, plan.SegmentsOf(0).back().bucket);
  EXPECT_EQ(plan.SegmentsOf(3)[0].bucket, plan.SegmentsOf(2).back().bucket);
}

TEST(BucketPlan, FrozenParametersShareNoBucketWithLearnedOnes) {
  std::vector<FlatParam> params = LaidOut({10, 10, 10, 10});
  params[1].learns = params[2].learns = false;
  const BucketPlan plan(params, 2, 1 << 18);
  ASSERT_EQ(plan.buckets().size(), 3);
  for (const Segment& segment : plan.segments())
    EXPECT_EQ(plan.buckets()[segment.bucket].learns, params[segment.param].learns);
}

}  // namespace
}  // namespace numagrad
