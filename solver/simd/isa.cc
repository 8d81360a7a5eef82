#include "solver/simd/isa.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <libxsmm_cpuid.h>

#include <array>
#include <cstdlib>

#include "solver/error.h"
#include "solver/names.h"

namespace numagrad {
namespace {

constexpr auto kIsaNames = std::to_array<std::string_view>({"portable", "avx2", "avx512"});

// CPUID traps to the hypervisor in a virtual machine, so ask once.
int CpuLevel() {
  static const int level = libxsmm_cpuid_x86(nullptr);
  return level;
}

}  // namespace

std::string_view Name(Isa isa) { return kIsaNames.at(static_cast<size_t>(isa)); }

Isa BestIsa() {
  if (CpuLevel() >= LIBXSMM_X86_AVX512_CORE) return Isa::kAvx512;
  return CpuLevel() >= LIBXSMM_X86_AVX2 ? Isa::kAvx2 : Isa::kPortable;
}

Isa ChooseIsa(std::string_view request) {
  const char* source = "isa";
  if (request.empty()) {
    source = "NUMAGRAD_ISA";
    const char* value = std::getenv(source);  // NOLINT(concurrency-mt-unsafe): the library never sets one
    if (value != nullptr) request = value;
  }
  constexpr std::array<std::string_view, 2> kAutomatic = {"", "auto"};
  if (FindName(request, kAutomatic)) return BestIsa();

  const std::optional<Isa> isa = FindName<Isa>(request, kIsaNames);
  if (isa && *isa <= BestIsa()) return *isa;
  const auto usable = std::span(kIsaNames).first(static_cast<size_t>(BestIsa()) + 1);
  throw InputError(fmt::format("{} \"{}\" {}. Choices here: auto, {}.", source, request,
                               isa ? "cannot run on this CPU" : "is unknown", fmt::join(usable, ", ")));
}

bool HasNativeBf16() { return CpuLevel() >= LIBXSMM_X86_AVX512_CPX; }

}  // namespace numagrad
