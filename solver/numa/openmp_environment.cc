#include "solver/numa/openmp_environment.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace numagrad {
namespace {

// What cannot be undone through OpenMP's API. Teams overrides the other settings in its own threads.
constexpr std::array kHarmfulSettings = {"OMP_PROC_BIND", "OMP_PLACES",       "GOMP_CPU_AFFINITY",
                                         "KMP_AFFINITY",  "OMP_THREAD_LIMIT", "OMP_STACKSIZE",
                                         "GOMP_STACKSIZE"};

// Tells the second execution what the first one removed.
constexpr const char* kRemovedSettings = "NUMAGRAD_REMOVED_OPENMP_SETTINGS";

// libgomp narrows the mask to its first place as it loads, and OMP_PLACES={0} leaves no trace of the rest.
// Only a program's .preinit_array runs earlier.
cpu_set_t launch_mask[8192 / CPU_SETSIZE];  // Linux has at most 8192 CPUs.

void SaveLaunchMask() { sched_getaffinity(0, sizeof(launch_mask), launch_mask); }

[[gnu::used, gnu::section(".preinit_array")]] void (*save_launch_mask)() = SaveLaunchMask;

}  // namespace

std::vector<std::string> RepairOpenMpEnvironment(char** argv) {
  std::string removed;
  for (const char* name : kHarmfulSettings) {
    const char* value = std::getenv(name);
    if (value == nullptr) continue;
    removed += fmt::format("{}{}={}", removed.empty() ? "" : " ", name, value);
    unsetenv(name);
  }
  if (!removed.empty()) {
    sched_setaffinity(0, sizeof(launch_mask), launch_mask);
    setenv(kRemovedSettings, removed.c_str(), /*overwrite=*/1);
    // By its real path, or ps and top would call the process "exe".
    std::error_code unreadable;
    execv(std::filesystem::read_symlink("/proc/self/exe", unreadable).c_str(), argv);
    return {fmt::format("cannot restart without {} ({}), so workers may leave their domains. Unset it.",
                        removed, std::generic_category().message(errno))};
  }
  const char* earlier = std::getenv(kRemovedSettings);
  if (earlier == nullptr) return {};
  std::string notice = fmt::format(
      "ignoring {}: numagrad places its own threads. To confine it, use taskset, --threads or --domains.",
      earlier);
  unsetenv(kRemovedSettings);
  return {notice};
}

}  // namespace numagrad
