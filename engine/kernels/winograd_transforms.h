// The transforms of F(4, 3) (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"): four
// outputs of a three-tap filter from six products, as A'[(G g) * (B' d)]. Each works on eight channels at a
// time.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>

namespace numagrad::winograd {

using Lanes = float __attribute__((vector_size(32)));

template <size_t N>
using Line = std::array<Lanes, N>;

inline Lanes Load(const float* from) {
  Lanes lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

inline void Store(float* to, Lanes lanes) { std::memcpy(to, &lanes, sizeof lanes); }

// Clears the lanes whose sign bit is set. GCC would split a comparison into lanes before it knows the target.
inline Lanes Rectified(Lanes lanes) {
  using Bits = int __attribute__((vector_size(32)));
  const auto bits = reinterpret_cast<Bits>(lanes);
  return reinterpret_cast<Lanes>(bits & ~(bits >> 31));
}

// The points are 0, +-a, +-b and infinity. Nearly reciprocal ones lose fewer digits than the usual 1 and 2.
constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;
constexpr float kAtZero = 1 / (kA2 * kB2), kAtA = 1 / (2 * kA2 * (kA2 - kB2)),
                kAtB = 1 / (2 * kB2 * (kB2 - kA2));

// B'
struct Data {
  static constexpr size_t kIn = 6, kOut = 6;
  static Line<6> Apply(const Line<6>& d) {
    const Lanes even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
    const Lanes even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
    return {kA2 * kB2 * d[0] + (d[4] - (kA2 + kB2) * d[2]),
            even_a + kA * odd_a,
            even_a - kA * odd_a,
            even_b + kB * odd_b,
            even_b - kB * odd_b,
            kA2 * kB2 * d[1] + (d[5] - (kA2 + kB2) * d[3])};
  }
};

// G
struct Filter {
  static constexpr size_t kIn = 3, kOut = 6;
  static Line<6> Apply(const Line<3>& g) {
    const Lanes even_a = kAtA * (g[0] + kA2 * g[2]), even_b = kAtB * (g[0] + kB2 * g[2]);
    return {kAtZero * g[0],
            even_a + kAtA * kA * g[1],
            even_a - kAtA * kA * g[1],
            even_b + kAtB * kB * g[1],
            even_b - kAtB * kB * g[1],
            g[2]};
  }
};

// A'
struct Output {
  static constexpr size_t kIn = 6, kOut = 4;
  static Line<4> Apply(const Line<6>& m) {
    const Lanes even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, kA * odd_a + kB * odd_b, kA2 * even_a + kB2 * even_b,
            kA2 * kA * odd_a + (kB2 * kB * odd_b + m[5])};
  }
};

// A, which takes the output's gradient back to the products.
struct OutputGradient {
  static constexpr size_t kIn = 4, kOut = 6;
  static Line<6> Apply(const Line<4>& y) {
    const Lanes even_a = y[0] + kA2 * y[2], odd_a = y[1] + kA2 * y[3];
    const Lanes even_b = y[0] + kB2 * y[2], odd_b = y[1] + kB2 * y[3];
    return {y[0], even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b, y[3]};
  }
};

// G', which takes the transformed filter's gradient back to the taps.
struct FilterGradient {
  static constexpr size_t kIn = 6, kOut = 3;
  static Line<3> Apply(const Line<6>& u) {
    const Lanes even_a = kAtA * (u[1] + u[2]), even_b = kAtB * (u[3] + u[4]);
    return {kAtZero * u[0] + even_a + even_b, kAtA * kA * (u[1] - u[2]) + kAtB * kB * (u[3] - u[4]),
            kA2 * even_a + (kB2 * even_b + u[5])};
  }
};

// Applies a transform along both axes: from load(row, column) to store(row, column, value).
template <typename Transform, typename Source, typename Sink>
void Apply2d(const Source& load, const Sink& store) {
  std::array<Line<Transform::kOut>, Transform::kIn> rows;
  Line<Transform::kIn> line;
  for (size_t row = 0; row < Transform::kIn; ++row) {
#pragma GCC unroll 6
    for (size_t column = 0; column < Transform::kIn; ++column) line[column] = load(row, column);
    rows[row] = Transform::Apply(line);
  }
  for (size_t column = 0; column < Transform::kOut; ++column) {
#pragma GCC unroll 6
    for (size_t row = 0; row < Transform::kIn; ++row) line[row] = rows[row][column];
    const Line<Transform::kOut> result = Transform::Apply(line);
#pragma GCC unroll 6
    for (size_t row = 0; row < Transform::kOut; ++row) store(row, column, result[row]);
  }
}

}  // namespace numagrad::winograd
