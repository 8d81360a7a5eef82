#include "engine/data/data_file.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "solver/error.h"

namespace numagrad {
namespace {

using std::string_view_literals::operator""sv;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view kind;
};

constexpr std::array kSignatures = {
    Signature{0, "\x93NUMPY", "a .npy file"},
    Signature{0, "\x89HDF\r\n", "an HDF5 file"},
    Signature{0, "\x89PNG", "a PNG image"},
    Signature{0, "\xff\xd8\xff", "a JPEG image"},
    Signature{0, "GIF8", "a GIF image"},
    Signature{8, "WEBP", "a WebP image"},
    Signature{0, "II*\0"sv, "a TIFF image"},
    Signature{0, "MM\0*"sv, "a TIFF image"},
    Signature{4, "ftyp", "a HEIF image or a video"},
    Signature{0, "\x1f\x8b", "a gzipped file"},
    Signature{0, "PK\3\4", "a zip archive, such as .npz or .xlsx"},
    Signature{16, "\xde\xc0\xef\xbe", "an LMDB file"},
    Signature{0, "\0\0\x08"sv, "an IDX file"},
    Signature{0, "\xff\xfe", "UTF-16 text"},
    Signature{0, "\xfe\xff", "UTF-16 text"},
    Signature{0, "version https://git-lfs", "a Git LFS pointer"},
};

[[noreturn]] void ThrowUnreadable() {
  throw InputError(fmt::format("cannot be read: {}.", std::generic_category().message(errno)));
}

}  // namespace

DataFile::DataFile(const std::filesystem::path& path) {
  // Asked before opening, which would wait for ever on a pipe.
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) ThrowUnreadable();
  if (S_ISDIR(status.st_mode)) throw InputError("is a folder, not a file.");
  if (!S_ISREG(status.st_mode)) throw InputError("is a pipe or a device, not a file.");
  if (status.st_size == 0) throw InputError("the file is empty.");
  stream_.reset(std::fopen(path.c_str(), "rbe"));
  if (!stream_) ThrowUnreadable();
  size_ = static_cast<uint64_t>(status.st_size);
}

void DataFile::CheckRange(uint64_t offset, uint64_t bytes) const {
  if (offset <= size_ && bytes <= size_ - offset) return;
  throw InputError(fmt::format("the file is cut short or damaged: it has {} bytes and needs at least {}.",
                               size_, offset + bytes));
}

void DataFile::Read(uint64_t offset, std::span<uint8_t> out) const {
  CheckRange(offset, out.size());
  if (!stream_) {
    std::copy_n(content_.data() + offset, out.size(), out.data());
    return;
  }
  while (!out.empty()) {
    const ssize_t got = pread(fileno(stream_.get()), out.data(), out.size(), static_cast<off_t>(offset));
    if (got == 0) throw InputError("the file was cut short after it was opened.");
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) ThrowUnreadable();
    offset += static_cast<uint64_t>(got);
    out = out.subspan(static_cast<size_t>(got));
  }
}

void DataFile::Read(uint64_t offset, uint64_t bytes, std::vector<uint8_t>& out) const {
  CheckRange(offset, bytes);
  out.resize(bytes);
  Read(offset, out);
}

std::string DataFile::ReadText(uint64_t offset, uint64_t bytes) const {
  CheckRange(offset, bytes);
  std::string text(bytes, '\0');
  Read(offset, {reinterpret_cast<uint8_t*>(text.data()), text.size()});
  return text;
}

std::string WrongKindOfData(std::string_view head, std::string_view expected) {
  for (const Signature& signature : kSignatures) {
    if (signature.kind != expected && head.size() > signature.offset &&
        head.substr(signature.offset).starts_with(signature.bytes)) {
      return fmt::format("this is {}, not {}.", signature.kind, expected);
    }
  }
  return fmt::format("this is not {}, or its start is damaged.", expected);
}

}  // namespace numagrad
