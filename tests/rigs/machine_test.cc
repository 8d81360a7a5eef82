// The program under what launchers, containers and other machines impose on it.

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/process.h"

namespace numagrad {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Json = nlohmann::json;
using Words = std::vector<std::string>;

class Machine : public ::testing::Test {
 protected:
  // Runs `env LAUNCHER... numagrad ARGUMENTS...`.
  testing::ProcessResult Launch(Words launcher, const Words& arguments) {
    launcher.insert(launcher.begin(), "env");
    launcher.push_back(testing::NumagradPath());
    launcher.insert(launcher.end(), arguments.begin(), arguments.end());
    return testing::Process(launcher, folder_.path()).Wait();
  }

  Json TopologyUnder(const Words& launcher, Words flags = {}) {
    flags.insert(flags.begin(), {"topology", "--json"});
    const testing::ProcessResult result = Launch(launcher, flags);
    EXPECT_EQ(result.status, 0) << result.err;
    return Json::parse(result.out);
  }

  testing::TempDir folder_;
};

TEST_F(Machine, TopologyDrawsADescribedMachineAndItsPlan) {
  const auto result = Launch({"HWLOC_SYNTHETIC=pack:2 [numa(memory=256GiB indexes=0,2,1,3)] "
                              "[numa(memory=64GiB)] core:4 pu:2(indexes=2*8:1*2)"},
                             {"topology"});
  EXPECT_THAT(result.out, ::testing::StartsWith(R"(A described machine
Allowed: 2 sockets, 8 of 8 cores, 16 hardware threads
  socket 0
  |- node 0   256.0 GiB  4 cores, CPUs 0-3,8-11
  `- node 2    64.0 GiB  no cores
  socket 1
  |- node 1   256.0 GiB  4 cores, CPUs 4-7,12-15
  `- node 3    64.0 GiB  no cores

Plan: 2 domains, 8 threads
  domain 0: 4 threads on CPUs 0-3, node 0
  domain 1: 4 threads on CPUs 4-7, node 1
)")) << result.err;
}

TEST_F(Machine, TopologyGivesThePlanAsJson) {
  const Json json = TopologyUnder({"HWLOC_SYNTHETIC=numa:2 core:2 pu:1"}, {"--threads", "3"});
  EXPECT_EQ(json["domains"],
            Json::parse(R"([{"nodes": [0], "cpus": [0, 1], "threads": 2, "input_cpus": [0, 1]},
                                             {"nodes": [1], "cpus": [2, 3], "threads": 1, "input_cpus": [2, 3]}])"));
  EXPECT_EQ(json["memory_bound"], false);
}

TEST_F(Machine, ABadDescriptionAndAMeasurementOfAnAbsentMachineAreRefused) {
  for (const std::string variable : {"HWLOC_SYNTHETIC", "HWLOC_XMLFILE"}) {
    const auto result = Launch({variable + "=nonsense"}, {"topology"});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, AllOf(HasSubstr(variable), HasSubstr("nonsense")));
  }
  EXPECT_EQ(Launch({"HWLOC_SYNTHETIC=numa:2 pu:1"}, {"topology", "--measure"}).status, 2);
}

TEST_F(Machine, ThePlanStaysWithinTaskset) {
  const int last = TopologyUnder({})["cpus"].back();
  const Json domains = TopologyUnder({"taskset", "-c", std::to_string(last)})["domains"];
  ASSERT_EQ(domains.size(), 1);
  EXPECT_EQ(domains[0]["cpus"], Json::array({last}));
  EXPECT_EQ(domains[0]["threads"], 1);
}

TEST_F(Machine, NoOpenMpSettingChangesThePlanAndThoseThatWouldAreNamed) {
  const Json plain = TopologyUnder({});
  const std::string first = plain["cpus"][0].dump();
  for (const std::string& setting :
       Words{"OMP_PROC_BIND=true", "OMP_PLACES={" + first + "}", "GOMP_CPU_AFFINITY=" + first,
             "OMP_THREAD_LIMIT=1", "OMP_NUM_THREADS=4099"}) {
    const auto result = Launch({setting}, {"topology", "--json"});
    EXPECT_EQ(Json::parse(result.out)["domains"], plain["domains"]) << setting;
    EXPECT_THAT(result.err, HasSubstr(setting));
  }
}

TEST_F(Machine, RefusedMemoryPoliciesGiveOneNoticeAndNoClaimOfBinding) {
  for (const char* error : {"EPERM", "ENOSYS"}) {
    const auto result = Launch({REFUSE_MEMORY_POLICY, error}, {"topology", "--domains", "2"});
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.out, AllOf(HasSubstr("placed by first touch"), Not(HasSubstr("bound"))));
    EXPECT_THAT(result.err, AllOf(HasSubstr("refuses memory policies"), Not(HasSubstr("times"))));
  }
}

}  // namespace
}  // namespace numagrad
