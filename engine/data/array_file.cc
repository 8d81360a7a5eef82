#include "engine/data/array_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "solver/error.h"

namespace numagrad {
namespace {

// IEEE 754 binary16.
struct Half {
  uint16_t bits;

  explicit operator float() const {
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    const float sign = (bits >> 15) != 0 ? -1.0f : 1.0f;
    if (exponent == 31) return fraction == 0 ? sign * HUGE_VALF : NAN;
    if (exponent == 0) return sign * std::ldexp(static_cast<float>(fraction), -24);
    return sign * std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
  }
};

template <typename T>
void WidenElements(const uint8_t* in, std::span<float> out) {
  for (float& value : out) {
    T element;
    std::memcpy(&element, in, sizeof(T));
    value = static_cast<float>(element);
    in += sizeof(T);
  }
}

struct Widener {
  char kind;
  int bytes;
  void (*widen)(const uint8_t*, std::span<float>);
};

constexpr std::array kWideners = {
    Widener{'u', 1, WidenElements<uint8_t>},  Widener{'i', 1, WidenElements<int8_t>},
    Widener{'u', 2, WidenElements<uint16_t>}, Widener{'i', 2, WidenElements<int16_t>},
    Widener{'u', 4, WidenElements<uint32_t>}, Widener{'i', 4, WidenElements<int32_t>},
    Widener{'u', 8, WidenElements<uint64_t>}, Widener{'i', 8, WidenElements<int64_t>},
    Widener{'f', 2, WidenElements<Half>},     Widener{'f', 4, WidenElements<float>},
    Widener{'f', 8, WidenElements<double>},
};

const Widener* FindWidener(ElementType type) {
  return std::find_if(kWideners.begin(), kWideners.end(),
                      [&](const Widener& w) { return w.kind == type.kind && w.bytes == type.bytes; });
}

}  // namespace

bool ElementType::IsSupported() const { return FindWidener(*this) != kWideners.end(); }

uint64_t ArrayFile::Bytes(const Shape& shape, ElementType type) {
  if (shape.empty() || shape.front() <= 0) throw InputError("it holds no samples.");
  const Shape sample(shape.begin() + 1, shape.end());
  CheckSampleShape(sample);
  const int64_t sample_bytes = Count(sample) * type.bytes;
  if (shape.front() > std::numeric_limits<int64_t>::max() / sample_bytes) {
    throw InputError(fmt::format("its header is damaged: no file can hold {}.", SampleShapeText(shape)));
  }
  return static_cast<uint64_t>(shape.front() * sample_bytes);
}

ArrayFile::ArrayFile(DataFile file, uint64_t offset, Shape shape, ElementType type)
    : file_(std::move(file)), offset_(offset), shape_(std::move(shape)), type_(type) {
  const uint64_t end = offset_ + Bytes(shape_, type_);
  if (end == file_.size()) return;
  throw InputError(fmt::format("the file is {}: an array of {} needs {} bytes, and there are {}.",
                               end > file_.size() ? "cut short" : "longer than its header says",
                               SampleShapeText(shape_), end, file_.size()));
}

void ArrayFile::Read(int64_t index, Sample& sample) const {
  sample.shape.assign(shape_.begin() + 1, shape_.end());
  const int64_t values = Count(sample.shape);
  const int64_t bytes = values * type_.bytes;
  file_.Read(offset_ + static_cast<uint64_t>(index * bytes), static_cast<uint64_t>(bytes), sample.bytes);
  if (type_.kind == 'u' && type_.bytes == 1) {
    sample.form = Sample::Form::kBytes;
    return;
  }
  if (type_.big_endian) {
    for (auto at = sample.bytes.begin(); at != sample.bytes.end(); at += type_.bytes) {
      std::reverse(at, at + type_.bytes);
    }
  }
  sample.form = Sample::Form::kFloats;
  sample.floats.resize(static_cast<size_t>(values));
  FindWidener(type_)->widen(sample.bytes.data(), sample.floats);
}

void ArraySource::Read(int64_t index, Record& record) const {
  Sample& sample = record.tops[0];
  samples_.Read(index, sample);
  if (sample.shape.size() == 2) sample.shape.insert(sample.shape.begin(), 1);
  if (labels_) labels_->Read(index, record.tops[1]);
}

std::string ArraySource::Describe(int64_t index) const {
  return fmt::format("record {} of {}", index, name_);
}

}  // namespace numagrad
