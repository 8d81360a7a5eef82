#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>

#include "solver/error.h"

namespace numagrad::testing {

// The fuzzer's input as a file with a path, in memory.
class InputFile {
 public:
  explicit InputFile(std::span<const uint8_t> content) : descriptor_(memfd_create("input", 0)) {
    if (write(descriptor_, content.data(), content.size()) != std::ssize(content)) std::abort();
  }
  ~InputFile() { close(descriptor_); }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

// Any input may be refused, but only by an InputError.
template <typename Action>
void MayRefuse(const Action& action) {
  try {
    action();
  } catch (const InputError&) {
    return;
  }
}

}  // namespace numagrad::testing
