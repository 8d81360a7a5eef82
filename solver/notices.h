#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace numagrad {

// Where library code says what the user should know but what stops nothing. Safe from any thread.
class Notices {
 public:
  using Sink = std::function<void(const std::string&)>;

  // `sink` hears each distinct text once.
  explicit Notices(Sink sink = nullptr) : sink_(std::move(sink)) {}

  void Add(const std::string& text) {
    const std::lock_guard lock(mutex_);
    if (++counts_[text] == 1 && sink_) sink_(text);
  }

  // How often each text was added.
  std::map<std::string, int64_t> counts() const {
    const std::lock_guard lock(mutex_);
    return counts_;
  }

 private:
  Sink sink_;
  mutable std::mutex mutex_;
  std::map<std::string, int64_t> counts_;
};

}  // namespace numagrad
