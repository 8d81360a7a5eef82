#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

struct MDB_env;

namespace numagrad {

// Makes a new database. It grows in a folder beside its place and appears there only when it is whole.
class LmdbWriter {
 public:
  // Throws InputError if `folder` exists or cannot be made.
  explicit LmdbWriter(const std::filesystem::path& folder);

  // Removes an unfinished database.
  ~LmdbWriter();

  LmdbWriter(const LmdbWriter&) = delete;
  LmdbWriter& operator=(const LmdbWriter&) = delete;

  // Keys must ascend. This and Finish throw Error, as when the disk is full.
  void Append(std::string key, std::string value);
  void Finish();

 private:
  void Commit();
  int TryCommit();
  void Check(int status) const;

  std::filesystem::path folder_, unfinished_;
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_;
  std::vector<std::pair<std::string, std::string>> pending_;
  size_t pending_bytes_ = 0;
  size_t map_bytes_ = size_t{1} << 24;
};

}  // namespace numagrad
