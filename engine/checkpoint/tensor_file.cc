#include "engine/checkpoint/tensor_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <tuple>

#include "engine/checkpoint/chunks.h"
#include "solver/error.h"
#include "solver/prototxt/names.h"

namespace numagrad::checkpoint {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The safetensors library's own limit.
constexpr int kMaxJsonDepth = 4;
constexpr const char* kMetadataKey = "__metadata__";
constexpr const char* kChecksumsName = "checksums";

// In the order of TensorEntry::Type.
constexpr std::array<std::string_view, 4> kTypeNames = {"F32", "F64", "I64", "U8"};
constexpr std::array<uint64_t, 4> kTypeBytes = {4, 8, 8, 1};

[[noreturn]] void ThrowBadHeader(std::string_view cause) {
  throw InputError(fmt::format("the header is damaged: {}.", cause));
}

// Bounds the memory that a header of nothing but brackets could take.
Json ParseShallowJson(const std::string& text) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quoted && c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted && (c == ']' || c == '}')) --depth;
    if (!quoted && (c == '[' || c == '{') && ++depth > kMaxJsonDepth)
      ThrowBadHeader("it is nested too deeply");
  }
  return Json::parse(text);
}

TensorEntry ReadEntry(const std::string& name, const Json& json, uint64_t data_start, uint64_t data_bytes) {
  const auto* type = std::find(kTypeNames.begin(), kTypeNames.end(), json.at("dtype").get<std::string>());
  if (type == kTypeNames.end()) ThrowBadHeader("a tensor has an unknown type");
  const auto whole = [&](const Json& number) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() > data_bytes) {
      ThrowBadHeader("a size or offset is past the file's end");
    }
    return number.get<uint64_t>();
  };
  TensorEntry entry{.name = name, .type = static_cast<TensorEntry::Type>(type - kTypeNames.begin())};
  uint64_t count = 1;
  for (const Json& dim : json.at("shape")) {
    entry.shape.push_back(static_cast<int64_t>(whole(dim)));
    if (__builtin_mul_overflow(count, whole(dim), &count) || count > data_bytes)
      ThrowBadHeader("a shape is too large");
  }
  const uint64_t begin = whole(json.at("data_offsets").at(0));
  if (whole(json.at("data_offsets").at(1)) != begin + entry.bytes())
    ThrowBadHeader("a shape and its offsets disagree");
  entry.offset = data_start + begin;
  return entry;
}

}  // namespace

uint64_t TensorEntry::bytes() const {
  return static_cast<uint64_t>(Count(shape)) * kTypeBytes[static_cast<size_t>(type)];
}

TensorFileWriter::TensorFileWriter(AtomicFile& file, std::vector<TensorEntry> tensors,
                                   const Metadata& metadata)
    : file_(file) {
  const auto hashed = std::count_if(tensors.begin(), tensors.end(), [](auto& t) { return t.bytes() > 0; });
  tensors.push_back({kChecksumsName, TensorEntry::Type::kU8, {hashed + 1, Checksum::kBytes}});
  Json header = {{kMetadataKey, metadata}};
  uint64_t offset = 0;
  for (const TensorEntry& tensor : tensors) {
    header[tensor.name] = {{"dtype", kTypeNames[static_cast<size_t>(tensor.type)]},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');  // Aligns the tensors, for readers that map the file.
  const uint64_t length = text.size();
  if (length > kMaxHeaderBytes) {
    throw Error(
        fmt::format("{}: the net's names and layers need a header of {} bytes, but the format allows {}.",
                    file.path().string(), length, kMaxHeaderBytes));
  }
  Write(BytesOf(std::span(&length, 1)));
  Write(text);
  header_checksum_ = checksum_.Finish();
  tensor_bytes_ = 0;
}

void TensorFileWriter::Write(std::string_view bytes) {
  checksum_.Add(bytes);
  file_.Write(bytes);
  tensor_bytes_ += bytes.size();
}

void TensorFileWriter::EndTensor() {
  if (std::exchange(tensor_bytes_, 0) > 0) checksums_ += checksum_.Finish();
}

void TensorFileWriter::Finish() {
  file_.Write(checksums_ + header_checksum_);
  file_.Sync();
}

bool TensorFile::Recognizes(std::string_view head) {
  return head.size() > kLengthBytes && head.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

// The header's checksum is the file's last bytes, so the header is known to be whole before it is parsed.
std::string TensorFile::ReadHeader() const {
  if (!Recognizes(file_.Head(kLengthBytes + 1))) throw InputError(WrongKindOfData(file_, "a snapshot"));
  uint64_t length = 0;
  file_.Read(0, WritableBytesOf(std::span(&length, 1)));
  if (length > kMaxHeaderBytes)
    ThrowBadHeader(fmt::format("it claims {} bytes; the limit is {}", length, kMaxHeaderBytes));
  file_.CheckRange(kLengthBytes, length + Checksum::kBytes);
  std::string text = file_.ReadText(kLengthBytes, length);
  if (Checksum::Of(file_, 0, kLengthBytes + length) ==
      file_.ReadText(file_.size() - Checksum::kBytes, Checksum::kBytes)) {
    return text;
  }
  if (text.find("numagrad") == std::string::npos && text.find(kChecksumsName) == std::string::npos) {
    throw InputError("this safetensors file is not a numagrad snapshot.");
  }
  throw InputError("the file is cut short or damaged: the checksum of its header does not match.");
}

TensorFile::TensorFile(DataFile file, FunctionRef<void(const Metadata&)> admit) : file_(std::move(file)) {
  const std::string text = ReadHeader();
  const uint64_t data_start = kLengthBytes + text.size();
  try {
    const Json header = ParseShallowJson(text);
    metadata_ = header.at(kMetadataKey).get<Metadata>();
    admit(metadata_);
    for (const auto& item : header.items()) {
      if (item.key() == kMetadataKey) continue;
      tensors_.push_back(ReadEntry(item.key(), item.value(), data_start, file_.size() - data_start));
    }
  } catch (const Json::exception&) {
    ThrowBadHeader("it is not the JSON of a safetensors file");
  }

  std::sort(tensors_.begin(), tensors_.end(), [](const TensorEntry& a, const TensorEntry& b) {
    return std::tuple(a.offset, a.bytes()) < std::tuple(b.offset, b.bytes());
  });
  uint64_t end = data_start, hashed = 0;
  for (const TensorEntry& tensor : tensors_) {
    if (tensor.offset != end) ThrowBadHeader("the tensors overlap or leave a gap");
    end += tensor.bytes();
    hashed += tensor.bytes() > 0 ? 1 : 0;
    index_.emplace(tensor.name, index_.size());
  }
  if (end != file_.size() || tensors_.back().name != kChecksumsName ||
      tensors_.back().bytes() != hashed * Checksum::kBytes) {
    ThrowBadHeader("the file does not end with its checksums");
  }
}

void TensorFile::CheckTensors() const {
  uint64_t stored = tensors_.back().offset;
  for (const TensorEntry& tensor : std::span(tensors_).first(tensors_.size() - 1)) {
    if (tensor.bytes() == 0) continue;
    if (Checksum::Of(file_, tensor.offset, tensor.bytes()) != file_.ReadText(stored, Checksum::kBytes)) {
      throw InputError(fmt::format("the file is damaged: the checksum of {} does not match.",
                                   prototxt::Quoted(tensor.name)));
    }
    stored += Checksum::kBytes;
  }
}

const TensorEntry* TensorFile::Find(const std::string& name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &tensors_[found->second];
}

std::string AsUtf8(const std::string& text) {
  try {
    std::ignore = Json(text).dump();
    return text;
  } catch (const Json::type_error&) {
    const std::string quoted = fmt::format("{:?}", text);
    return quoted.substr(1, quoted.size() - 2);
  }
}

std::string PackTable(const TextTable& table) { return Json(table).dump(); }

TextTable UnpackTable(const std::string& packed) {
  try {
    return ParseShallowJson(packed).get<TextTable>();
  } catch (const Json::exception&) {
    ThrowBadHeader("a table in the metadata cannot be read");
  }
}

}  // namespace numagrad::checkpoint
