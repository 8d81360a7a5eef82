#include "engine/net/arena.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace numagrad {
namespace {

// Best fit, with neighbouring holes joined.
class Holes {
 public:
  size_t end() const { return end_; }

  size_t Take(size_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      Erase(offset);
      if (size > bytes) Insert(offset + bytes, size - bytes);
      return offset;
    }
    const size_t offset = JoinBefore(end_);
    end_ = offset + bytes;
    return offset;
  }

  void Give(size_t offset, size_t bytes) {
    size_t end = offset + bytes;
    if (by_offset_.contains(end)) end += Erase(end);
    offset = JoinBefore(offset);
    Insert(offset, end - offset);
  }

 private:
  // Removes the hole that ends at `offset`, if there is one, and returns where the free space starts.
  size_t JoinBefore(size_t offset) {
    const auto after = by_offset_.lower_bound(offset);
    if (after == by_offset_.begin()) return offset;
    const auto [start, size] = *std::prev(after);
    return start + size == offset ? offset - Erase(start) : offset;
  }

  void Insert(size_t offset, size_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  size_t Erase(size_t offset) {
    const size_t size = by_offset_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

}  // namespace

int ArenaPlan::Add(size_t bytes, int first, int last) {
  constexpr size_t kLine = 64;
  blocks_.push_back({std::max((bytes + kLine - 1) / kLine, size_t{1}) * kLine, first, last});
  return static_cast<int>(blocks_.size()) - 1;
}

void ArenaPlan::KeepUntil(int block, int last) { blocks_[block].last = std::max(blocks_[block].last, last); }

size_t ArenaPlan::Place(bool reuse) {
  std::vector<std::tuple<int, bool, size_t>> events;  // At one time, blocks start before others end.
  for (size_t i = 0; i < blocks_.size(); ++i) {
    events.emplace_back(blocks_[i].first, false, i);
    if (reuse) events.emplace_back(blocks_[i].last, true, i);
  }
  std::sort(events.begin(), events.end());
  Holes holes;
  for (const auto& [time, ends, index] : events) {
    Block& block = blocks_[index];
    if (ends) {
      holes.Give(block.offset, block.bytes);
    } else {
      block.offset = holes.Take(block.bytes);
    }
  }
  return holes.end();
}

}  // namespace numagrad
