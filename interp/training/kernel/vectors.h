// Arithmetic on short rows, in the vector extensions that GCC and Clang share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <new>
#include <vector>

// LANES floats fill one register, and a matrix product may keep SUMS registers of running sums.
#if defined(__AVX512F__)
constexpr int LANES = 16, SUMS = 24;
#elif defined(__AVX__)
constexpr int LANES = 8, SUMS = 12;
#elif defined(__aarch64__)
constexpr int LANES = 4, SUMS = 24;
#else
constexpr int LANES = 4, SUMS = 12;
#endif

#define EACH(i, n) _Pragma("omp simd") for (int i = 0; i < (n); i++)

template <int W>
struct VectorOf {
  typedef float Type __attribute__((vector_size(4 * W)));
};

template <int W>
struct Lanes {
  using Vec = typename VectorOf<W>::Type;

  static Vec load(const float* from) {
    Vec v;
    std::memcpy(&v, from, sizeof v);
    return v;
  }
  static void store(float* to, Vec v) { std::memcpy(to, &v, sizeof v); }
  static float sum(Vec v) {
    if constexpr (W == 2) {
      return v[0] + v[1];
    } else {
      typename Lanes<W / 2>::Vec halves[2];
      std::memcpy(halves, &v, sizeof v);
      return Lanes<W / 2>::sum(halves[0] + halves[1]);
    }
  }
};
using Wide = Lanes<LANES>;

// A float array that starts on a cache line, so that no vector load straddles two.
class Floats {
 public:
  float* reserve(size_t count) {
    if (lines_.size() * 16 < count) lines_.resize((count + 15) / 16);
    return *this;
  }
  float* zeros(size_t count) {
    std::fill_n(reserve(count), count, 0.0f);
    return *this;
  }
  operator float*() { return reinterpret_cast<float*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::vector<Line> lines_;
};

template <int N>
inline float dot(const float* a, const float* b) {
  constexpr int WHOLE = N / LANES * LANES;
  Wide::Vec sums{};
  for (int i = 0; i < WHOLE; i += LANES) sums += Wide::load(a + i) * Wide::load(b + i);
  float total = Wide::sum(sums);
  for (int i = WHOLE; i < N; i++) total += a[i] * b[i];
  return total;
}

template <int N>
inline float sum(const float* a) {
  constexpr int WHOLE = N / LANES * LANES;
  Wide::Vec sums{};
  for (int i = 0; i < WHOLE; i += LANES) sums += Wide::load(a + i);
  float total = Wide::sum(sums);
  for (int i = WHOLE; i < N; i++) total += a[i];
  return total;
}

// to += scale * from
template <int N>
inline void add(float* to, const float* from, float scale = 1) {
  EACH(i, N) to[i] += scale * from[i];
}

// exp in place, for arguments up to 0. Unlike std::exp it vectorises; the error is about 2e-7.
inline void exponentiate(float* values, int count) {
  EACH(i, count) {
    const float x = values[i] < -87.0f ? -87.0f : values[i];
    const int k = static_cast<int>(x * 1.44269504f - 0.5f);
    // ln 2 is split in two, so that k times the first part is exact.
    const float r = (x - k * 0.693359375f) + k * 2.12194440e-4f;
    const float high = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)));
    const float series = 1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * high)));
    const float power = __builtin_bit_cast(float, static_cast<uint32_t>(k + 127) << 23);
    values[i] = values[i] < -87.0f ? 0.0f : series * power;
  }
}

inline void relu(float* values, int count) {
  EACH(i, count) values[i] = values[i] < 0 ? 0.0f : values[i];
}

inline void relu_backward(float* gradient, const float* output, int count) {
  EACH(i, count) gradient[i] = output[i] > 0 ? gradient[i] : 0.0f;
}
