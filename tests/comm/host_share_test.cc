#include "engine/comm/host_share.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

namespace numagrad {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;

// Each rank has these CPUs of a host with two nodes of four cores.
Seat SeatOn(int first, int last, const std::string& host = "a") {
  std::vector<int> cpus(last - first + 1);
  std::iota(cpus.begin(), cpus.end(), first);
  return {host, cpus, last - first + 1};
}

std::vector<std::string> PlansOf(const std::vector<Seat>& seats, Notices& notices, double quota = 0) {
  std::vector<std::string> plans;
  for (int rank = 0; rank < std::ssize(seats); ++rank) {
    Topology topology = Topology::Synthetic("pack:2 [numa] core:4 pu:1").WithCpus(seats[rank].cpus);
    if (quota > 0) topology = topology.WithCpuQuota(quota);
    PlacementOptions placement;
    ShareHost(seats, rank, "mpirun --bind-to none", topology, placement, notices);
    std::string& text = plans.emplace_back();
    for (const Domain& domain : PlanDomains(topology, placement, notices))
      text += (text.empty() ? "" : "; ") + Describe(domain);
  }
  return plans;
}

constexpr const char* kFirstNode = "4 threads on CPUs 0-3, node 0";
constexpr const char* kSecondNode = "4 threads on CPUs 4-7, node 1";

TEST(HostShare, TwoRanksTakeANodeEachBoundOrNot) {
  Notices notices;
  EXPECT_THAT(PlansOf({SeatOn(0, 7), SeatOn(0, 7)}, notices), ElementsAre(kFirstNode, kSecondNode));
  EXPECT_THAT(PlansOf({SeatOn(4, 7), SeatOn(0, 3)}, notices), ElementsAre(kSecondNode, kFirstNode));
  EXPECT_THAT(notices.counts(), IsEmpty());
}

TEST(HostShare, RanksBoundToOneSocketDivideIt) {
  Notices notices;
  EXPECT_THAT(PlansOf({SeatOn(0, 3), SeatOn(4, 7), SeatOn(0, 3)}, notices),
              ElementsAre("2 threads on CPUs 0-1, node 0", kSecondNode, "2 threads on CPUs 2-3, node 0"));
}

TEST(HostShare, MasksThatOverlapStillGiveDisjointCores) {
  Notices notices;
  EXPECT_THAT(PlansOf({SeatOn(0, 5), SeatOn(2, 7)}, notices), ElementsAre(kFirstNode, kSecondNode));
  EXPECT_THAT(PlansOf({SeatOn(0, 7), SeatOn(0, 3)}, notices), ElementsAre(kSecondNode, kFirstNode));
}

TEST(HostShare, RanksOfOtherHostsTakeNothing) {
  Notices notices;
  EXPECT_THAT(PlansOf({SeatOn(0, 7), SeatOn(0, 7, "b"), SeatOn(0, 7)}, notices),
              ElementsAre(kFirstNode, std::string(kFirstNode) + "; " + kSecondNode, kSecondNode));
}

TEST(HostShare, BoundRanksShareTheHostsQuota) {
  Notices notices;
  EXPECT_THAT(PlansOf({SeatOn(0, 3), SeatOn(4, 7)}, notices, 4), ::testing::Each(HasSubstr("2 threads")));
}

TEST(HostShare, ABindingThatLeavesMostCoresIdleIsNamedWithItsCure) {
  Notices notices;
  EXPECT_THAT(PlansOf({SeatOn(0, 0), SeatOn(1, 1)}, notices),
              ElementsAre("1 thread on CPU 0, node 0", "1 thread on CPU 1, node 0"));
  EXPECT_THAT(notices.counts(),
              Contains(Key(AllOf(HasSubstr("2 of its 8 cores"), HasSubstr("--bind-to none")))));
}

}  // namespace
}  // namespace numagrad
