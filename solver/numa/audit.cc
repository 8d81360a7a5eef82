#include "solver/numa/audit.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <utility>

namespace numagrad {
namespace {

// The CPUs that each of this process's threads may run on, by the thread's name.
std::multimap<std::string, std::vector<int>> ThreadMasks(const Topology& topology) {
  std::multimap<std::string, std::vector<int>> masks;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    masks.emplace(name, topology.CpusOfThread(std::stoi(task.path().filename())));
  }
  return masks;
}

}  // namespace

std::vector<Finding> AuditThreads(const Teams& teams) {
  const auto masks = ThreadMasks(teams.topology());
  std::vector<Finding> findings;
  const auto audit = [&](int domain, const char* subject, const std::string& name,
                         const std::vector<int>& cpus) {
    const auto [first, last] = masks.equal_range(name);
    if (first == last) return;
    const size_t astray = std::count_if(first, last, [&](const auto& thread) {
      return !std::includes(cpus.begin(), cpus.end(), thread.second.begin(), thread.second.end());
    });
    findings.push_back({domain, subject, "thread", masks.count(name), astray});
  };
  for (int domain = 0; domain < teams.domains(); ++domain) {
    audit(domain, "workers", Teams::WorkerName(domain), teams.plan()[domain].cpus);
    audit(domain, "input threads", Teams::HelperName(domain), teams.plan()[domain].input_cpus);
  }
  return findings;
}

Finding AuditPages(const Teams& teams, int domain, std::string subject,
                   const std::map<int, size_t>& pages_by_node) {
  const std::vector<int>& homes = teams.plan()[domain].nodes;
  Finding finding{domain, std::move(subject), "page", 0, 0};
  for (const auto& [node, pages] : pages_by_node) {
    finding.count += pages;
    if (!std::binary_search(homes.begin(), homes.end(), node)) finding.astray += pages;
  }
  return finding;
}

}  // namespace numagrad
