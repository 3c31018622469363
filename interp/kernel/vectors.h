// Arithmetic on short rows, in the vector extensions that GCC and Clang share.
//
// Every row is padded with zeros to a whole number of vectors, so no loop has a remainder.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

// LANES floats fill one register. A matrix product may use SUMS registers for running sums.
#if defined(__AVX512F__)
constexpr int LANES = 16, SUMS = 24;
#elif defined(__AVX__)
constexpr int LANES = 8, SUMS = 12;
#elif defined(__aarch64__)
constexpr int LANES = 4, SUMS = 24;
#else
constexpr int LANES = 4, SUMS = 12;
#endif

#define UNROLLED _Pragma("GCC unroll 16")
#define INLINE inline __attribute__((always_inline))

constexpr int padded(int width) { return (width + LANES - 1) / LANES * LANES; }

// A comparison of two Vec gives Ints, and `ints ? a : b` chooses lane by lane.
typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

INLINE Vec load(const float* from) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}
INLINE void store(float* to, Vec v) { std::memcpy(to, &v, sizeof v); }
INLINE Vec repeated(float x) { return x - Vec{}; }
INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

// Given a row's entries from `first` on in `v`, replaces those past the row's N with `filler`.
template <int N>
INLINE Vec padded_with(float filler, Vec v, int first) {
  if (N % LANES && first + LANES > N)
    UNROLLED for (int i = N % LANES; i < LANES; i++) v[i] = filler;
  return v;
}

// Treats a and b as blocks of B lanes, and interleaves their even blocks, or with ODD the odd ones.
template <int B, bool ODD, int... LANE>
INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, LANE...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, ((LANE & B ? LANES + LANE - B : LANE) + ODD * B)...);
#else
  return __builtin_shuffle(a, b, Ints{((LANE & B ? LANES + LANE - B : LANE) + ODD * B)...});
#endif
}
template <int B, bool ODD>
INLINE Vec interleave(Vec a, Vec b) {
  return interleave<B, ODD>(a, b, std::make_integer_sequence<int, LANES>{});
}

template <int B = LANES / 2>
INLINE float sum_of_lanes(Vec v) {
  if constexpr (B == 0) return v[0];
  else return sum_of_lanes<B / 2>(v + interleave<B, true>(v, v));
}

template <int B = LANES / 2>
INLINE float largest_lane(Vec v) {
  if constexpr (B == 0) return v[0];
  else return largest_lane<B / 2>(larger(v, interleave<B, true>(v, v)));
}

// Lane i of the result is the sum of the lanes of v[i]. This is far faster than summing each alone.
template <int B = LANES / 2>
INLINE Vec sum_of_each(Vec (&v)[LANES]) {
  UNROLLED for (int i = 0; i < B; i++)
    v[i] = interleave<B, false>(v[i], v[i + B]) + interleave<B, true>(v[i], v[i + B]);
  if constexpr (B == 1) return v[0];
  else return sum_of_each<B / 2>(v);
}

template <int B = LANES / 2>
INLINE void transpose(Vec (&v)[LANES]) {
  UNROLLED for (int i = 0; i < LANES; i++) {
    if (i & B) continue;
    const Vec a = v[i], b = v[i | B];
    v[i] = interleave<B, false>(a, b), v[i | B] = interleave<B, true>(a, b);
  }
  if constexpr (B > 1) transpose<B / 2>(v);
}

// Returns a vector whose lanes sum to the dot product of two rows.
template <int N>
INLINE Vec products(const float* a, const float* b) {
  Vec sums = load(a) * load(b);
  UNROLLED for (int i = LANES; i < N; i += LANES) sums += load(a + i) * load(b + i);
  return sums;
}

template <int N>
INLINE Vec partial_sums(const float* a) {
  Vec sums = load(a);
  UNROLLED for (int i = LANES; i < N; i += LANES) sums += load(a + i);
  return sums;
}

template <int N>
INLINE void copy(float* to, const float* from) {
  UNROLLED for (int i = 0; i < N; i += LANES) store(to + i, load(from + i));
}

template <int N>
INLINE void add(float* to, const float* from) {
  UNROLLED for (int i = 0; i < N; i += LANES) store(to + i, load(to + i) + load(from + i));
}

// Copies a row that has no padding. On short rows this is several times faster than memcpy.
INLINE void copy_exactly(float* to, const float* from, int count) {
  if (count % LANES) return void(std::copy_n(from, count, to));
  for (int i = 0; i < count; i += LANES) store(to + i, load(from + i));
}

// Computes exp(x) for x up to 0, as 2^k times a series in the remainder. The error is about 2e-7.
INLINE Vec exponential(Vec x) {
  // Adding 1.5 × 2^23 rounds to a whole number, which the low bits then hold.
  const Vec shifted = x * 1.44269504f + 12582912.0f, k = shifted - 12582912.0f;
  // ln 2 is split in two, so that k times the first part is exact.
  const Vec r = (x - k * 0.693359375f) + k * 2.12194440e-4f;
  const Vec high = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f));
  const Vec series = 1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * high)));
  const Vec power = (Vec)((((Ints)shifted + 127) & 255) << 23);
  return x < -87.0f ? Vec{} : series * power;
}
