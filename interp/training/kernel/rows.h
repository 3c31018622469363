// Where numbers are kept: aligned arrays, and matrices in them.
#pragma once

#include "vectors.h"

// A float array that starts on a cache line, so that no vector load straddles two.
class Floats {
 public:
  float* reserve(size_t count) {
    if (lines_.size() * 16 < count) lines_.resize((count + 15) / 16);
    return *this;
  }
  operator float*() { return reinterpret_cast<float*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::vector<Line> lines_;
};

// Rows `stride` floats apart.
struct Rows {
  float* data = nullptr;
  size_t stride = 0;

  float* operator[](int row) const { return data + row * stride; }
  Rows from(int row, int column) const { return {data ? (*this)[row] + column : nullptr, stride}; }
};

// Long rows take an odd number of cache lines: a stride of a power of two defeats the cache.
#ifndef ODD_FROM
#define ODD_FROM 64
#endif
constexpr int stride_for(int width) {
  return width <= ODD_FROM ? padded(width) : (width + 15) / 16 * 16 | 16;
}

// Scratch rows of N floats. Asking for more rows than before may move them.
template <int N>
class Matrix {
 public:
  static constexpr size_t STRIDE = stride_for(N);

  Rows rows(int count) { return {floats_.reserve(count * STRIDE), STRIDE}; }
  Rows zeros(int count) {
    std::fill_n(rows(count).data, count * STRIDE, 0.0f);
    return *this;
  }
  float* operator[](int row) { return static_cast<float*>(floats_) + row * STRIDE; }
  operator Rows() { return {floats_, STRIDE}; }

 private:
  Floats floats_;
};

// to[i] = from[index[i]]
template <int N>
Rows gather(Rows to, Rows from, const int* index, int count) {
  for (int i = 0; i < count; i++) copy<N>(to[i], from[index[i]]);
  return to;
}

// to[index[i]] += from[i]
template <int N>
void scatter(Rows to, Rows from, const int* index, int count) {
  for (int i = 0; i < count; i++) add<N>(to[index[i]], from[i]);
}

// to[j][i] = from[i][j]. Both sizes are multiples of LANES.
inline void transpose(Rows to, Rows from, int rows, int columns) {
  for (int top = 0; top < rows; top += LANES)
    for (int left = 0; left < columns; left += LANES) {
      Vec square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) square[i] = load(from[top + i] + left);
      transpose(square);
      UNROLLED for (int j = 0; j < LANES; j++) store(to[left + j] + top, square[j]);
    }
}
