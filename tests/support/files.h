#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace numagrad::testing {

std::filesystem::path SourceDir();

// Public test files: reference vectors, parity nets and the prototxt corpus. May be absent.
std::filesystem::path SharedDir();

#define SKIP_WITHOUT_SHARED_FILES()                               \
  if (!std::filesystem::exists(::numagrad::testing::SharedDir())) \
  GTEST_SKIP() << ::numagrad::testing::SharedDir() << " is absent"

std::string ReadFile(const std::filesystem::path& path);

// A fresh folder that goes away with this object.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  // Creates missing parents, and returns the file's path.
  std::filesystem::path Write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace numagrad::testing
