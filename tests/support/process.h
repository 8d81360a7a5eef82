#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace numagrad::testing {

struct ProcessResult {
  int status;  // The exit status, or 128 plus the signal that ended the process.
  std::string out, err;
};

// A child process, killed if it outlives this object.
class Process {
 public:
  // `command[0]` is looked up in PATH. Start with "env" to set variables.
  Process(const std::vector<std::string>& command, const std::filesystem::path& working_directory);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t pid() const { return pid_; }
  std::string err() const { return ReadFile(output_ / "err"); }  // So far.
  ProcessResult Wait();

 private:
  TempDir output_;
  pid_t pid_ = 0;
};

// The trainer that was built with these tests.
std::string NumagradPath();

ProcessResult RunNumagrad(std::vector<std::string> arguments, const std::filesystem::path& working_directory);

}  // namespace numagrad::testing
