#pragma once

#include <cstdint>

#include "solver/simd/bf16.h"

// Everything that is compiled once for each instruction set is a template over a Target in an unnamed
// namespace, and calls nothing from the standard library. So each copy has internal linkage, and the linker
// cannot hand AVX code to the portable path.

namespace numagrad {

inline constexpr int kLanes = 16;

// Sixteen values in as many registers as the Target needs; kPart counts them from 0. The same width
// everywhere gives the same order of summation everywhere. A Target has:
//   Float, Word, SignedWord, Double   one register of each
//   Halves                            sixteen 16-bit values
//   Sqrt, LowDoubles, HighDoubles, Stream
//   Widen(const Bf16*)                one register's worth, into the upper halves
//   UpperHalves(Word...)              truncates
//   Round(Float...)                   libxsmm's rounding to bf16
template <typename Target, int... kPart>
struct Lanes {
  using Float = typename Target::Float;
  using Word = typename Target::Word;
  using SignedWord = typename Target::SignedWord;
  using Double = typename Target::Double;
  using Halves = typename Target::Halves;
  static constexpr int kParts = sizeof...(kPart);
  static constexpr int kWidth = kLanes / kParts;

  struct Floats {
    Float part[kParts];

    friend Floats operator+(Floats a, Floats b) { return {{(a.part[kPart] + b.part[kPart])...}}; }
    friend Floats operator-(Floats a, Floats b) { return {{(a.part[kPart] - b.part[kPart])...}}; }
    friend Floats operator*(Floats a, Floats b) { return {{(a.part[kPart] * b.part[kPart])...}}; }
    friend Floats operator/(Floats a, Floats b) { return {{(a.part[kPart] / b.part[kPart])...}}; }
    friend Floats operator+(Floats a, float b) { return {{(a.part[kPart] + b)...}}; }
    friend Floats operator*(float a, Floats b) { return {{(a * b.part[kPart])...}}; }
    friend Floats Sqrt(Floats a) { return {{Target::Sqrt(a.part[kPart])...}}; }

    // If either is a NaN, gives b.
    friend Floats Max(Floats a, Floats b) {
      return {{(a.part[kPart] > b.part[kPart] ? a.part[kPart] : b.part[kPart])...}};
    }

    friend Floats Sign(Floats a) {
      const Float zero = {};
      return {{(a.part[kPart] > zero ? zero + 1 : a.part[kPart] < zero ? zero - 1 : zero)...}};
    }
  };

  struct Words {
    Word part[kParts];

    friend Words operator+(Words a, Words b) { return {{(a.part[kPart] + b.part[kPart])...}}; }
    friend Words operator&(Words a, Words b) { return {{(a.part[kPart] & b.part[kPart])...}}; }
    friend Words operator|(Words a, Words b) { return {{(a.part[kPart] | b.part[kPart])...}}; }
    friend Words operator^(Words a, Words b) { return {{(a.part[kPart] ^ b.part[kPart])...}}; }
    friend Words operator+(Words a, uint32_t b) { return {{(a.part[kPart] + b)...}}; }
    friend Words operator*(Words a, uint32_t b) { return {{(a.part[kPart] * b)...}}; }
    friend Words operator&(Words a, uint32_t b) { return {{(a.part[kPart] & b)...}}; }
    friend Words operator<<(Words a, int bits) { return {{(a.part[kPart] << bits)...}}; }
    friend Words operator>>(Words a, int bits) { return {{(a.part[kPart] >> bits)...}}; }
  };

  // Sums of squares in double, where a float's square is exact and cannot overflow.
  class SquareSum {
   public:
    void Add(Floats x) {
      (AddSquare(sums_[2 * kPart], Target::LowDoubles(x.part[kPart])), ...);
      (AddSquare(sums_[2 * kPart + 1], Target::HighDoubles(x.part[kPart])), ...);
    }

    void AddSquared(Floats squares) {
      ((sums_[2 * kPart] += Target::LowDoubles(squares.part[kPart])), ...);
      ((sums_[2 * kPart + 1] += Target::HighDoubles(squares.part[kPart])), ...);
    }

    double Total() const {
      double lane[kLanes];
      __builtin_memcpy(lane, sums_, sizeof(lane));
#pragma GCC unroll 4
      for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < half; ++i) lane[i] += lane[i + half];
      }
      return lane[0];
    }

   private:
    static void AddSquare(Double& sum, Double x) { sum += x * x; }
    Double sums_[2 * kParts] = {};
  };

  static Words Bits(Floats x) { return {{reinterpret_cast<Word>(x.part[kPart])...}}; }
  static Floats FromBits(Words x) { return {{reinterpret_cast<Float>(x.part[kPart])...}}; }

  static Words Indices() {
    static constexpr uint32_t kIndices[kLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return {{Read<Word>(kIndices + kPart * kWidth)...}};
  }

  // Masks are all ones where true.
  static Words IsNumber(Floats x) {
    return {
        {reinterpret_cast<Word>(x.part[kPart] == x.part[kPart])...}};  // NOLINT(misc-redundant-expression)
  }
  static Words IsZero(Words x) { return {{reinterpret_cast<Word>(x.part[kPart] == 0)...}}; }

  // Where the top bit of `test` is set, a; elsewhere b.
  static Words Select(Words test, Words a, Words b) {
    return {{(reinterpret_cast<SignedWord>(test.part[kPart]) < 0 ? a.part[kPart] : b.part[kPart])...}};
  }

  static Words ShiftInSign(Words x, int bits) {
    return {{reinterpret_cast<Word>(reinterpret_cast<SignedWord>(x.part[kPart]) >> bits)...}};
  }

  static Floats Load(const float* from) { return {{Read<Float>(from + kPart * kWidth)...}}; }
  static Floats Load(const Bf16* from) { return {{Target::Widen(from + kPart * kWidth)...}}; }

  static void Store(float* to, Floats x) { (Write(to + kPart * kWidth, x.part[kPart]), ...); }
  static void Store(Bf16* to, Halves x) { Write(to, x); }

  // Past the cache. `to` must be aligned to the size of all sixteen.
  static void Stream(float* to, Floats x) { (Target::Stream(to + kPart * kWidth, x.part[kPart]), ...); }
  static void Stream(Bf16* to, Halves x) { Target::Stream(to, x); }

  static Halves UpperHalves(Words x) { return Target::UpperHalves(x.part[kPart]...); }

  // To nearest, ties to even. A NaN is truncated, which is safe for any result of arithmetic: those are
  // quiet.
  static Halves Round(Floats x) { return Target::Round(x.part[kPart]...); }

  // Sets the quiet bit of each NaN whose payload truncation would erase.
  static Floats KeepNans(Floats x) {
    const Words bits = Bits(x);
    return FromBits(Select(IsNumber(x), bits, bits | (IsZero(bits & 0x007f0000) & 0x00400000)));
  }

 private:
  template <typename Register>
  static Register Read(const void* from) {
    Register x;
    __builtin_memcpy(&x, from, sizeof(x));
    return x;
  }

  template <typename Register>
  static void Write(void* to, Register x) {
    __builtin_memcpy(to, &x, sizeof(x));
  }
};

}  // namespace numagrad
