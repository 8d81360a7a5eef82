#include "solver/prototxt/problems.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "solver/error.h"

namespace numagrad::prototxt {
namespace {

constexpr size_t kMostProblems = 200;

}  // namespace

void Problems::Add(const std::string& source, int line, const std::string& text) {
  // A layer that is in several nets is read once for each.
  Entry entry{source, line, text};
  if (std::find(entries_.begin(), entries_.end(), entry) != entries_.end()) return;
  entries_.push_back(std::move(entry));
  if (entries_.size() == kMostProblems) Throw();
}

void Problems::Throw() const {
  std::vector<Entry> sorted = entries_;
  std::stable_sort(sorted.begin(), sorted.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.source, a.line) < std::tie(b.source, b.line);
  });
  std::string message;
  for (const Entry& entry : sorted) {
    message += fmt::format("{}{}{}: {}", message.empty() ? "" : "\n", entry.source,
                           entry.line > 0 ? fmt::format(":{}", entry.line) : "", entry.text);
  }
  if (sorted.size() >= kMostProblems) message += fmt::format("\nStopped after {} problems.", sorted.size());
  throw InputError(message);
}

void Problems::ThrowIfAny() const {
  if (!empty()) Throw();
}

}  // namespace numagrad::prototxt
