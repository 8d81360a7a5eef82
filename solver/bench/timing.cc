#include "solver/bench/timing.h"

#include <algorithm>
#include <chrono>

namespace numagrad {
namespace {

constexpr double kShortestTurnMs = 10;

double MillisecondsEach(const std::function<void()>& job, int calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) job();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / calls;
}

int CallsPerTurn(const std::function<void()>& job) {
  int calls = 1;
  while (MillisecondsEach(job, calls) * calls < kShortestTurnMs) calls *= 2;
  return calls;
}

}  // namespace

std::vector<double> MedianMilliseconds(const std::vector<std::function<void()>>& jobs, int rounds) {
  std::vector<int> calls;
  for (const auto& job : jobs) calls.push_back(CallsPerTurn(job));
  std::vector<std::vector<double>> samples(jobs.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < jobs.size(); ++i) samples[i].push_back(MillisecondsEach(jobs[i], calls[i]));
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back((times[(rounds - 1) / 2] + times[rounds / 2]) / 2);
  }
  return medians;
}

}  // namespace numagrad
