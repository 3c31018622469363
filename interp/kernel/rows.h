// Storage for floats: aligned arrays, and views of them as matrices.
#pragma once

#include "vectors.h"

// A view of a matrix whose rows are `stride` floats apart.
struct Rows {
  float* data = nullptr;
  size_t stride = 0;

  float* operator[](int row) const { return data + row * stride; }
  Rows from(int row, int column) const { return {data ? (*this)[row] + column : nullptr, stride}; }
};

// Long rows are given an odd number of cache lines, since a stride that is a power of two causes
// cache conflicts.
constexpr int stride_for(int width) {
  return width <= 64 ? padded(width) : (width + 15) / 16 * 16 | 16;
}

// A float array that starts on a cache line, so that no vector load straddles two. Growing it adds
// zeros and may move it. `rows` adds sixteen spare rows, so that a final partial group of queries
// can be read like a full one.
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
  Rows rows(int count, int width) {
    const size_t stride = stride_for(width);
    return {reserve((count + 16) * stride), stride};
  }
  Rows zero_rows(int count, int width) {
    const Rows all = rows(count, width);
    std::fill_n(all.data, count * all.stride, 0.0f);
    return all;
  }
  operator float*() { return reinterpret_cast<float*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::vector<Line> lines_;
};

// A scratch matrix with rows of N floats.
template <int N>
class Matrix {
 public:
  Rows rows(int count) { return floats_.rows(count, N); }
  operator Rows() { return {floats_, stride_for(N)}; }
  float* operator[](int row) { return Rows(*this)[row]; }

 private:
  Floats floats_;
};

inline void add_and_clear(float* to, float* from, size_t count) {
  for (size_t i = 0; i < count; i += LANES) add<LANES>(to + i, from + i), store(from + i, Vec{});
}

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
