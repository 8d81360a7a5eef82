#include "solver/capi/homes.h"

#include <algorithm>

namespace numagrad {
namespace {

// The domains that have at least three quarters of the pages. Domains that share a node come together.
std::vector<int> DomainsHolding(const std::map<int, size_t>& pages, const std::vector<Domain>& plan) {
  std::vector<int> holders;
  for (int domain = 0; domain < std::ssize(plan); ++domain) {
    const std::vector<int>& nodes = plan[domain].nodes;
    size_t all = 0;
    size_t local = 0;
    for (const auto& [node, count] : pages) {
      all += count;
      if (std::find(nodes.begin(), nodes.end(), node) != nodes.end()) local += count;
    }
    if (local > 0 && 4 * local >= 3 * all) holders.push_back(domain);
  }
  return holders;
}

}  // namespace

std::vector<Home> FindHomes(std::span<const std::byte> weights, int element_bytes,
                            const std::vector<Domain>& plan, PageLocator locate) {
  const size_t stretch_bytes = kHomeElements * element_bytes;
  std::vector<Home> homes;
  bool pages_decided = false;
  for (size_t stretch = 0; stretch * stretch_bytes < weights.size(); ++stretch) {
    const auto rest = weights.subspan(stretch * stretch_bytes);
    const std::vector<int> holders =
        DomainsHolding(locate(rest.first(std::min(rest.size(), stretch_bytes))), plan);
    const int domain =
        holders.empty() ? static_cast<int>(stretch % plan.size()) : holders[stretch % holders.size()];
    pages_decided |= !holders.empty() && holders.size() < plan.size();
    if (homes.empty() || homes.back().domain != domain) {
      homes.push_back({static_cast<int64_t>(stretch) * kHomeElements, domain});
    }
  }
  if (!pages_decided) homes.clear();
  return homes;
}

}  // namespace numagrad
