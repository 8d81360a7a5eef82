#include "solver/numa/bandwidth.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "solver/error.h"
#include "solver/numa/limits.h"

namespace numagrad {
namespace {

constexpr size_t kProbeBytes = size_t{2} << 30;  // Four times the largest last-level cache of a Xeon.
constexpr int kProbeRounds = 5;

// The seconds that one domain's workers take to go through a buffer, each over its own part.
double SweepSeconds(Teams& teams, int domain, const Buffer& buffer,
                    FunctionRef<void(std::byte*, size_t)> visit) {
  const auto start = std::chrono::steady_clock::now();
  teams.Run([&](Worker worker) {
    if (worker.domain != domain) return;
    const auto edge = [&](int thread) { return buffer.size() * thread / teams.threads(domain); };
    visit(buffer.data() + edge(worker.thread), edge(worker.thread + 1) - edge(worker.thread));
  });
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Buffer FilledBufferOn(const MemoryNode& node, Teams& teams) {
  const size_t room =
      std::min(node.bytes > 0 ? node.bytes : kProbeBytes, UsableMemory(teams.topology()).bytes);
  Buffer buffer(std::min(kProbeBytes, room / 4));
  const auto error = teams.topology().BindMemory({buffer.data(), buffer.size()}, {&node.id, 1});
  if (error && teams.topology().nodes().size() > 1) {
    throw Error(fmt::format("cannot measure node {}: the kernel refuses to place memory there ({}).", node.id,
                            error.message()));
  }
  SweepSeconds(teams, 0, buffer, [](std::byte* part, size_t size) { std::memset(part, 1, size); });
  return buffer;
}

// A search for a byte that is not there is the C library's best read loop for this CPU.
void ReadThrough(std::byte* part, size_t size) {
  [[maybe_unused]] const void* volatile found = std::memchr(part, 0, size);
}

}  // namespace

std::vector<Bandwidth> MeasureBandwidth(Teams& teams) {
  std::vector<Bandwidth> results;
  teams.RunOnFirstRoot([&] {
    for (const MemoryNode& node : teams.topology().nodes()) {
      if (!node.usable) continue;
      const Buffer buffer = FilledBufferOn(node, teams);
      for (int domain = 0; domain < teams.domains(); ++domain) {
        double best = 0;
        for (int round = 0; round < kProbeRounds; ++round) {
          best = std::max(
              best, static_cast<double>(buffer.size()) / SweepSeconds(teams, domain, buffer, &ReadThrough));
        }
        results.push_back({domain, node.id, best});
      }
    }
  });
  return results;
}

}  // namespace numagrad
