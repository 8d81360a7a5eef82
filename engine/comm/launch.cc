#include "engine/comm/launch.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

namespace numagrad {
namespace {

struct Launcher {
  const char* size;
  const char* rank;
  const char* unbinding_flag;
};

// Slurm is last, because mpirun starts its daemons through srun. Its count is the step's: SLURM_NTASKS is
// also set for a single process in a batch script.
constexpr auto kLaunchers = std::to_array<Launcher>({
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "mpirun --bind-to none"},
    {"PMI_SIZE", "PMI_RANK", "mpiexec -bind-to none, or srun --cpu-bind=none"},
    {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "srun --cpu-bind=none"},
});

// 0 if it is unset or no number.
int EnvironmentNumber(const char* name) {
  int number = 0;
  if (const char* text = std::getenv(name)) std::from_chars(text, text + std::strlen(text), number);
  return number;
}

}  // namespace

std::optional<Launch> DetectLaunch() {
  for (const Launcher& launcher : kLaunchers) {
    const int size = EnvironmentNumber(launcher.size);
    if (size > 0)
      return Launch{EnvironmentNumber(launcher.rank), size, launcher.size, launcher.unbinding_flag};
  }
  return std::nullopt;
}

}  // namespace numagrad
