#include "engine/checkpoint/checksum.h"

#include <xxhash.h>

#include <new>

#include "engine/checkpoint/chunks.h"

namespace numagrad::checkpoint {

Checksum::Checksum() : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Checksum::Add(std::string_view bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }

std::string Checksum::Finish() {
  XXH64_canonical_t canonical;
  XXH64_canonicalFromHash(&canonical, XXH3_64bits_digest(state_.get()));
  XXH3_64bits_reset(state_.get());
  return {std::begin(canonical.digest), std::end(canonical.digest)};
}

std::string Checksum::Of(const DataFile& file, uint64_t offset, uint64_t bytes) {
  constexpr uint64_t kChunkBytes = kChunkValues * sizeof(float);
  Checksum checksum;
  std::vector<uint8_t> chunk;
  for (uint64_t done = 0; done < bytes; done += chunk.size()) {
    file.Read(offset + done, std::min(kChunkBytes, bytes - done), chunk);
    checksum.Add(BytesOf(std::span(chunk)));
  }
  return checksum.Finish();
}

}  // namespace numagrad::checkpoint
