#include "engine/tune/variations.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "solver/numa/describe.h"

namespace numagrad {
namespace {

std::vector<Domain> QuietPlan(const Topology& topology, const PlacementOptions& options) {
  Notices unheard;
  return PlanDomains(topology, options, unheard);
}

std::vector<Variation> PlacementVariations(const PlacementOptions& base, const std::vector<Domain>& plan) {
  const int domains = static_cast<int>(plan.size());
  const int threads = TotalThreads(plan);
  std::vector<Variation> variations;
  if (base.domains == 0) {
    for (const Grouping grouping : {Grouping::kSocket, Grouping::kNode, Grouping::kCache}) {
      variations.push_back({"domains",
                            fmt::format("a domain for each {}", kGroupingNames[static_cast<int>(grouping)]),
                            [=](MachineSettings& s) { s.placement.grouping = grouping; }});
    }
    // Smaller teams wait less at oneDNN's barriers, and one replica has no gradients to exchange.
    for (const int count : {2 * domains, 4 * domains, 1}) {
      if (count > threads) continue;
      variations.push_back({"domains", DescribeCount(count, "domain"),
                            [=](MachineSettings& s) { s.placement.domains = count; }});
    }
  }
  if (base.threads > 0) return variations;
  variations.push_back({"threads", "SMT", [](MachineSettings& s) { s.placement.smt = true; }});
  if (threads / 2 >= domains) {
    variations.push_back({"threads", DescribeCount(threads / 2, "thread"),
                          [=](MachineSettings& s) { s.placement.threads = threads / 2; }});
  }
  for (const int kept : {1, 4}) {
    if (2 * kept * domains > threads) continue;
    variations.push_back({"threads", DescribeCount(kept, "core") + " for input",
                          [=](MachineSettings& s) { s.placement.input_cores = kept; }});
  }
  return variations;
}

void AddSolverVariations(const SolverOptions& base, std::vector<Variation>& variations) {
  for (const StreamingStores stores : {StreamingStores::kOff, StreamingStores::kOn}) {
    if (stores == base.streaming_stores) continue;
    variations.push_back({"stores",
                          stores == StreamingStores::kOn ? "streaming stores" : "no streaming stores",
                          [=](MachineSettings& s) { s.solver.streaming_stores = stores; }});
  }
  for (const int64_t size : {1024, 4096, 16384}) {
    if (size == base.block_size) continue;
    variations.push_back({"blocks", fmt::format("blocks of {}", size),
                          [=](MachineSettings& s) { s.solver.block_size = size; }});
  }
  // Some Xeons lower their clock for AVX-512, so the next narrower kernels may win.
  if (const Isa widest = base.isa.value_or(BestIsa()); widest != Isa::kPortable) {
    const Isa isa = widest == Isa::kAvx512 ? Isa::kAvx2 : Isa::kPortable;
    variations.push_back(
        {"kernels", fmt::format("{} kernels", Name(isa)), [=](MachineSettings& s) { s.solver.isa = isa; }});
  }
}

// Only `auto` is open to a timing: any other choice may have been made for its rounding.
void AddLayerVariation(KernelOptions::Library base, std::vector<Variation>& variations) {
  using Library = KernelOptions::Library;
  if (base != Library::kAuto) return;
  variations.push_back(
      {"layers", "oneDNN's layer kernels", [](MachineSettings& s) { s.layer_kernels = Library::kOneDnn; }});
}

}  // namespace

std::vector<Variation> ListVariations(const Topology& topology, const MachineSettings& base) {
  std::vector<std::vector<Domain>> plans = {QuietPlan(topology, base.placement)};
  std::vector<Variation> variations;
  for (Variation& variation : PlacementVariations(base.placement, plans[0])) {
    MachineSettings settings = base;
    variation.apply(settings);
    std::vector<Domain> plan = QuietPlan(topology, settings.placement);
    if (IsOversubscribed(plan) || std::find(plans.begin(), plans.end(), plan) != plans.end()) continue;
    plans.push_back(std::move(plan));
    variations.push_back(std::move(variation));
  }
  AddLayerVariation(base.layer_kernels, variations);
  const bool huge = !base.placement.huge_pages;
  variations.push_back({"pages", huge ? "huge pages" : "no huge pages",
                        [=](MachineSettings& s) { s.placement.huge_pages = huge; }});
  AddSolverVariations(base.solver, variations);
  return variations;
}

}  // namespace numagrad
