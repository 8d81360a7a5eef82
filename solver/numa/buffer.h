#pragma once

#include <cstddef>
#include <memory>

namespace numagrad {

// Page-aligned memory that starts as zeros and owns its mapping. Workers::Allocate gives it a home.
class Buffer {
 public:
  Buffer() = default;

  // Maps memory with no placement: a page lands where it is first written. Throws Error.
  explicit Buffer(size_t bytes, bool huge_pages = true);

  std::byte* data() const { return memory_.get(); }
  size_t size() const { return memory_ ? memory_.get_deleter().bytes : 0; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* memory) const;
  };
  std::unique_ptr<std::byte, Unmap> memory_;
};

}  // namespace numagrad
