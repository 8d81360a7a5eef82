// What the functions of the C API share: handles, argument checks, and the turning of exceptions into
// statuses.
#pragma once

#include <numagrad.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "solver/capi/guest_workers.h"
#include "solver/function_ref.h"

struct numagrad_workers {
  std::shared_ptr<numagrad::GuestWorkers> guest;
  std::string description;
};

namespace numagrad::capi {

// Runs `body`. What it throws becomes the status and this thread's last error.
numagrad_status Guard(FunctionRef<void()> body) noexcept;

// Throws InputError if `pointer` is null.
void CheckNotNull(const void* pointer, std::string_view argument);

template <typename T>
T& Required(T* pointer, std::string_view argument) {
  CheckNotNull(pointer, argument);
  return *pointer;
}

// Only an empty list may be null.
template <typename T>
std::span<T> ListOf(T* items, size_t count, std::string_view argument) {
  if (count > 0) CheckNotNull(items, argument);
  return {items, count};
}

// Each notice, on a line of its own.
std::string Lines(const Notices& notices);

}  // namespace numagrad::capi
