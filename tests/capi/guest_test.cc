#include <gmock/gmock.h>
#include <omp.h>
#include <xmmintrin.h>

#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "solver/capi/guest_workers.h"
#include "solver/capi/homes.h"
#include "solver/simd/float_mode.h"

namespace numagrad {
namespace {

using Pages = std::map<int, size_t>;
using HomeList = std::vector<std::pair<int64_t, int>>;

// The homes, as (stretch, domain), of a float tensor with these pages in its stretches.
HomeList HomesFor(const std::vector<Pages>& stretches, const std::vector<Domain>& plan) {
  const Buffer weights((stretches.size() * kHomeElements - 1) * sizeof(float));
  const auto locate = [&](std::span<const std::byte> memory) {
    return stretches.at((memory.data() - weights.data()) / sizeof(float) / kHomeElements);
  };
  HomeList homes;
  for (const Home& home : FindHomes({weights.data(), weights.size()}, sizeof(float), plan, locate)) {
    homes.emplace_back(home.begin / kHomeElements, home.domain);
  }
  return homes;
}

std::vector<Domain> OnNodes(int first, int second) { return {{.nodes = {first}}, {.nodes = {second}}}; }

TEST(Homes, FollowThePages) {
  EXPECT_EQ(HomesFor({{{4, 9}}, {{4, 8}, {0, 1}}, {{0, 9}}}, OnNodes(0, 4)), (HomeList{{0, 1}, {2, 0}}));
}

TEST(Homes, AreLeftToThePlanWhenPagesFavourNoDomain) {
  EXPECT_EQ(HomesFor({{{0, 5}, {1, 5}}, {}, {{7, 9}}}, OnNodes(0, 1)), HomeList());
  EXPECT_EQ(HomesFor({{{0, 9}}, {{0, 9}}}, OnNodes(0, 0)), HomeList());
}

TEST(Homes, OfUnwrittenStretchesGoRound) {
  EXPECT_EQ(HomesFor({{{1, 9}}, {}, {}}, OnNodes(0, 1)), (HomeList{{0, 1}, {2, 0}}));
}

TEST(GuestWorkers, ATeamThatTheyStartHasTheHostsFloatMode) {
  std::thread([] {  // A new thread has no team yet.
    constexpr unsigned kFlags = _MM_EXCEPT_MASK;
    const unsigned hosts = _mm_getcsr() | kFlags;
    omp_set_num_threads(2);
    GuestWorkers workers(Topology::Synthetic("numa:1 core:2 pu:1"), {.borrow_openmp = true});
    {
      const SolverFloatMode mode;
      workers.Run([](Worker) {});
    }
#pragma omp parallel
    EXPECT_EQ(_mm_getcsr() | kFlags, hosts);
  })
      .join();
}

TEST(GuestWorkers, RunEachWorkerOnceAJobForCallersOnSeveralThreads) {
  constexpr int kJobs = 100;
  for (const char* machine : {"numa:1 core:3 pu:1", "numa:3 core:2 pu:1"}) {
    GuestWorkers workers(Topology::Synthetic(machine), {});
    const auto call = [&] {
      std::vector<int> runs(workers.domains() * workers.threads(0));
      for (int job = 1; job <= kJobs; ++job) {
        workers.Run([&](Worker worker) { ++runs[worker.domain * workers.threads(0) + worker.thread]; });
        ASSERT_THAT(runs, ::testing::Each(job)) << machine;
      }
    };
    std::thread other(call);
    call();
    other.join();
  }
}

}  // namespace
}  // namespace numagrad
