#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/data/data_file.h"

struct XXH3_state_s;

namespace numagrad::checkpoint {

// XXH3's 64-bit hash of a stream of bytes.
class Checksum {
 public:
  static constexpr size_t kBytes = 8;

  Checksum();

  void Add(std::string_view bytes);

  // Of what was added since the last call, most significant byte first.
  std::string Finish();

  static std::string Of(const DataFile& file, uint64_t offset, uint64_t bytes);

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace numagrad::checkpoint
