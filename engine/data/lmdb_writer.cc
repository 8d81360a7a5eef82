#include "engine/data/lmdb_writer.h"

#include <fmt/format.h>
#include <lmdb.h>
#include <unistd.h>

#include "solver/error.h"

namespace numagrad {
namespace {

constexpr size_t kBytesPerCommit = size_t{32} << 20;

}  // namespace

LmdbWriter::LmdbWriter(const std::filesystem::path& folder)
    : folder_(folder.has_filename() ? folder : folder.parent_path()),
      unfinished_(fmt::format("{}.unfinished-{}", folder_.string(), getpid())),
      environment_(nullptr, mdb_env_close) {
  std::error_code error;
  if (exists(folder_, error)) {
    throw InputError(folder_.string() + " exists already. Remove it, or choose another name.");
  }
  if (!create_directories(unfinished_, error)) {
    throw InputError(
        fmt::format("cannot create {}: {}.", unfinished_.string(), error ? error.message() : "it exists"));
  }
}

LmdbWriter::~LmdbWriter() {
  environment_.reset();
  std::error_code ignored;
  remove_all(unfinished_, ignored);
}

void LmdbWriter::Append(std::string key, std::string value) {
  pending_bytes_ += key.size() + value.size();
  pending_.emplace_back(std::move(key), std::move(value));
  if (pending_bytes_ >= kBytesPerCommit) Commit();
}

void LmdbWriter::Finish() {
  Commit();
  Check(mdb_env_sync(environment_.get(), 1));
  environment_.reset();
  std::error_code error;
  rename(unfinished_, folder_, error);
  Check(error.value());
}

void LmdbWriter::Commit() {
  if (!environment_) {
    MDB_env* created = nullptr;
    Check(mdb_env_create(&created));
    environment_.reset(created);
    Check(mdb_env_open(created, unfinished_.c_str(), MDB_NOLOCK | MDB_NOSYNC, 0666));
  }
  // The map grows with the data, as readers reserve the size that the file records.
  int status = TryCommit();
  while (status == MDB_MAP_FULL) {
    map_bytes_ *= 2;
    status = TryCommit();
  }
  Check(status);
  pending_.clear();
  pending_bytes_ = 0;
}

int LmdbWriter::TryCommit() {
  Check(mdb_env_set_mapsize(environment_.get(), map_bytes_));
  MDB_txn* transaction = nullptr;
  Check(mdb_txn_begin(environment_.get(), nullptr, 0, &transaction));
  MDB_dbi database = 0;
  int status = mdb_dbi_open(transaction, nullptr, 0, &database);
  for (auto record = pending_.begin(); status == MDB_SUCCESS && record != pending_.end(); ++record) {
    MDB_val key{record->first.size(), record->first.data()};
    MDB_val value{record->second.size(), record->second.data()};
    status = mdb_put(transaction, database, &key, &value, MDB_APPEND);
  }
  if (status == MDB_SUCCESS) return mdb_txn_commit(transaction);
  mdb_txn_abort(transaction);
  return status;
}

void LmdbWriter::Check(int status) const {
  if (status != MDB_SUCCESS)
    throw Error(fmt::format("cannot write {}: {}.", folder_.string(), mdb_strerror(status)));
}

}  // namespace numagrad
