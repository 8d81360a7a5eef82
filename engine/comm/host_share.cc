#include "engine/comm/host_share.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/utsname.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "solver/numa/describe.h"

namespace numagrad {
namespace {

// The ranks of a host that have one mask. PlanDomains divides their CPUs among them.
struct Party {
  const Seat* seat;
  int ranks = 0;
  std::vector<int> granted;
};

// Where unlike masks overlap, each party gets a run of the CPUs that it claims, by its need.
void GrantCpus(std::vector<Party>& parties) {
  std::map<int, std::vector<size_t>> claimants;
  for (size_t i = 0; i < parties.size(); ++i) {
    for (const int cpu : parties[i].seat->cpus) claimants[cpu].push_back(i);
  }
  std::map<std::pair<size_t, std::vector<size_t>>, std::vector<int>> lots;  // The least contested come first.
  for (const auto& [cpu, claim] : claimants) lots[{claim.size(), claim}].push_back(cpu);

  for (const auto& [claim, cpus] : lots) {
    std::vector<int64_t> won(parties.size());
    const auto poorer = [&](size_t a, size_t b) {
      return (std::ssize(parties[a].granted) + won[a]) * parties[b].ranks <
             (std::ssize(parties[b].granted) + won[b]) * parties[a].ranks;
    };
    for (size_t i = 0; i < cpus.size(); ++i)
      ++won[*std::min_element(claim.second.begin(), claim.second.end(), poorer)];
    auto next = cpus.begin();
    for (size_t i = 0; i < parties.size(); next += won[i++])
      parties[i].granted.insert(parties[i].granted.end(), next, next + won[i]);
  }
}

int GrantedCores(const std::vector<Party>& parties) {
  int64_t cores = 0;
  for (const Party& party : parties)
    cores += party.seat->cores * std::ssize(party.granted) / std::ssize(party.seat->cpus);
  return static_cast<int>(cores);
}

}  // namespace

Seat OwnSeat(const Topology& topology) {
  utsname system{};
  uname(&system);
  return {system.nodename, topology.cpus(), static_cast<int>(topology.cores().size())};
}

std::vector<Seat> CollectSeats(const Seat& own, Communicator& ranks) {
  std::vector<Seat> seats;
  for (const std::string& text :
       ranks.Collect(fmt::format("{}\n{} {}", own.host, own.cores, fmt::join(own.cpus, " ")))) {
    Seat& seat = seats.emplace_back();
    std::istringstream fields(text);
    std::getline(fields, seat.host) >> seat.cores;
    for (int cpu = 0; fields >> cpu;) seat.cpus.push_back(cpu);
  }
  return seats;
}

void ShareHost(std::span<const Seat> seats, int rank, std::string_view unbinding_flag, Topology& topology,
               PlacementOptions& placement, Notices& notices) {
  std::vector<Party> parties;
  size_t own = 0;
  int neighbours = 0;
  for (int other = 0; other < std::ssize(seats); ++other) {
    if (seats[other].host != seats[rank].host) continue;
    auto party = std::find_if(parties.begin(), parties.end(),
                              [&](const Party& p) { return p.seat->cpus == seats[other].cpus; });
    if (party == parties.end()) party = parties.insert(party, {&seats[other]});
    if (other == rank) {
      own = party - parties.begin();
      placement.process_index = party->ranks;
    }
    ++party->ranks;
    ++neighbours;
  }
  GrantCpus(parties);

  if (2 * GrantedCores(parties) <= topology.cpuset_cores()) {
    notices.Add(
        fmt::format("The launcher's binding leaves a host's ranks {} of its {} cores. To use all, start "
                    "them with {}: numagrad divides the cores itself.",
                    GrantedCores(parties), topology.cpuset_cores(), unbinding_flag));
  }
  const Party& party = parties[own];
  if (std::ssize(party.granted) < party.ranks) {
    notices.Add("Some ranks take turns on a CPU: results are the same, but fewer ranks a host are faster.");
  }
  placement.process_count = party.ranks;
  if (!party.granted.empty()) topology = topology.WithCpus(party.granted);
  if (const auto quota = topology.cpu_quota())
    topology = topology.WithCpuQuota(*quota * party.ranks / neighbours);
}

}  // namespace numagrad
