#pragma once

#include <cstddef>
#include <vector>

namespace numagrad {

// Lays out blocks with known lifetimes in one piece of memory, so that those never alive together overlap.
class ArenaPlan {
 public:
  // A block that lives from time `first` through time `last`. Returns its number.
  int Add(size_t bytes, int first, int last);
  void KeepUntil(int block, int last);

  // Returns the arena's size. With `reuse` off, no two blocks overlap.
  size_t Place(bool reuse);

  size_t offset(int block) const { return blocks_[block].offset; }

 private:
  struct Block {
    size_t bytes;
    int first, last;
    size_t offset = 0;
  };
  std::vector<Block> blocks_;
};

}  // namespace numagrad
