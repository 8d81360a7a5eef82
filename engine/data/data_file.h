#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace numagrad {

// Files up to this size may be held in memory, where their format allows no random access.
inline constexpr uint64_t kSmallDataBytes = uint64_t{256} << 20;

// Bytes to read at any offset, from any thread. They are read rather than mapped, so that a file that is cut,
// even during a run, gives an error and not SIGBUS. An InputError gives the cause; the caller names the file.
class DataFile {
 public:
  struct Close {
    void operator()(std::FILE* stream) const { std::fclose(stream); }
  };
  using Stream = std::unique_ptr<std::FILE, Close>;

  // Refuses all but a regular file that is not empty.
  explicit DataFile(const std::filesystem::path& path);
  explicit DataFile(std::vector<uint8_t> content) : content_(std::move(content)), size_(content_.size()) {}
  DataFile(Stream stream, uint64_t size) : stream_(std::move(stream)), size_(size) {}

  uint64_t size() const { return size_; }

  // Throws unless the file reaches that far.
  void CheckRange(uint64_t offset, uint64_t bytes) const;

  void Read(uint64_t offset, std::span<uint8_t> out) const;

  // Resizes `out` to `bytes`.
  void Read(uint64_t offset, uint64_t bytes, std::vector<uint8_t>& out) const;

  std::string ReadText(uint64_t offset, uint64_t bytes) const;

  // Up to `bytes` from the start.
  std::string Head(uint64_t bytes) const { return ReadText(0, std::min(bytes, size_)); }

 private:
  Stream stream_;
  std::vector<uint8_t> content_;  // Where there is no stream.
  uint64_t size_ = 0;
};

// The message for a file that is not what was `expected` ("an IDX file"), with what it is, if that is known.
std::string WrongKindOfData(std::string_view head, std::string_view expected);

inline std::string WrongKindOfData(const DataFile& file, std::string_view expected) {
  return WrongKindOfData(file.Head(32), expected);
}

}  // namespace numagrad
