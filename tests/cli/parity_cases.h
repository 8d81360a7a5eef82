// Whole runs of real Caffe, replayed through the command line.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace numagrad::testing {

// A --metrics file.
struct Metrics {
  explicit Metrics(const std::filesystem::path& file);

  std::vector<int64_t> iterations;
  std::vector<double> losses, rates;
  std::vector<int64_t> test_iterations;
  std::map<std::string, double> last_test;
};

std::vector<std::string> ParityCaseNames();

// Copies a case's folder into `folder`, writable.
void CopyParityCase(const std::string& name, const std::filesystem::path& folder);

// Holds metrics.jsonl and snapshot_iter_10.caffemodel in `folder` to Caffe's losses, test outputs and blobs.
void ExpectCaffesResults(const std::filesystem::path& folder, size_t first_iteration = 0);

}  // namespace numagrad::testing
