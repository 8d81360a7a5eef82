#include "solver/capi/boundary.h"

#include <fmt/format.h>

#include <exception>
#include <new>

#include "solver/error.h"

namespace numagrad::capi {
namespace {

constexpr const char* kOutOfMemory = "Out of memory.";

// As errno is, because C has no other way to return a message without asking the caller to free it.
thread_local std::string last_message;
thread_local const char* last_error = "";

numagrad_status Remember(numagrad_status status, const char* message) noexcept {
  try {
    last_error = last_message.assign(message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = kOutOfMemory;
  }
  return status;
}

}  // namespace

numagrad_status Guard(FunctionRef<void()> body) noexcept {
  try {
    body();
    return NUMAGRAD_OK;
  } catch (const InputError& error) {
    return Remember(NUMAGRAD_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return Remember(NUMAGRAD_FAILED, kOutOfMemory);
  } catch (const std::exception& error) {
    return Remember(NUMAGRAD_FAILED, error.what());
  }
}

void CheckNotNull(const void* pointer, std::string_view argument) {
  if (pointer == nullptr) throw InputError(fmt::format("{} is null, but is needed.", argument));
}

std::string Lines(const Notices& notices) {
  std::string lines;
  for (const auto& notice : notices.counts()) lines += notice.first + '\n';
  return lines;
}

}  // namespace numagrad::capi

const char* numagrad_last_error() { return numagrad::capi::last_error; }

const char* numagrad_version() { return NUMAGRAD_VERSION; }
