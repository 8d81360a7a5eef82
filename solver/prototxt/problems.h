#pragma once

#include <string>
#include <vector>

namespace numagrad::prototxt {

// Collects what is wrong with a set of files, so that the user hears all of it at once.
class Problems {
 public:
  // `line` 0 stands for the whole source. Throws, as Throw does, once there are more than anyone would read.
  void Add(const std::string& source, int line, const std::string& text);

  bool empty() const { return entries_.empty(); }

  // Throws an InputError with one problem a line, by source and line.
  [[noreturn]] void Throw() const;
  void ThrowIfAny() const;

 private:
  struct Entry {
    std::string source;
    int line;
    std::string text;

    bool operator==(const Entry&) const = default;
  };

  std::vector<Entry> entries_;
};

}  // namespace numagrad::prototxt
