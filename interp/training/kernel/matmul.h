// C = start + A B, for matrices that fit in cache. The width of C is known when compiling.
#pragma once

#include "vectors.h"

// Rows `stride` floats apart. A stride of 0 repeats one row, which is how a bias is added.
struct Rows {
  float* data = nullptr;
  int stride = 0;

  float* operator[](int row) const { return data + static_cast<size_t>(row) * stride; }
  Rows from_column(int column) const { return {data ? data + column : nullptr, stride}; }
};

// The left factor is read one number at a time, so it can be transposed for free.
struct Strided {
  const float* data;
  int row_stride, column_stride;
};
inline Strided plain(Rows rows) { return {rows.data, rows.stride, 1}; }
inline Strided transposed(Rows rows) { return {rows.data, 1, rows.stride}; }

// A strip of C that is V vectors of W floats wide, a few rows at a time, summed in registers.
template <int V, int W>
__attribute__((noinline)) void strip(Rows c, Rows start, Strided a, Rows b, int rows, int depth) {
  using L = Lanes<W>;
  constexpr int R = std::min(8, SUMS / V);
  for (int top = 0; top < rows; top += R) {
    // Past the end the last row is repeated: it is stored again with the same values.
    const auto row = [&](int r) { return std::min(top + r, rows - 1); };
    typename L::Vec sums[R][V];
    const float* left[R];
#pragma GCC unroll 8
    for (int r = 0; r < R; r++) {
      left[r] = a.data + static_cast<size_t>(row(r)) * a.row_stride;
#pragma GCC unroll 4
      for (int v = 0; v < V; v++)
        sums[r][v] = start.data ? L::load(start[row(r)] + v * W) : typename L::Vec{};
    }
    const float* right = b.data;
    size_t column = 0;
    for (int k = 0; k < depth; k++, right += b.stride, column += a.column_stride) {
#pragma GCC unroll 8
      for (int r = 0; r < R; r++) {
#pragma GCC unroll 4
        for (int v = 0; v < V; v++) sums[r][v] += left[r][column] * L::load(right + v * W);
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < R; r++) {
#pragma GCC unroll 4
      for (int v = 0; v < V; v++) L::store(c[row(r)] + v * W, sums[r][v]);
    }
  }
}

// The strip of B is first copied together, in pieces that stay in the first-level cache.
template <int V, int W>
void packed_strip(Rows c, Rows start, Strided a, Rows b, int rows, int depth) {
  constexpr int PIECE = 128;
  alignas(64) float packed[PIECE * V * W];
  for (int first = 0; first < depth; first += PIECE, start = c) {
    const int count = std::min(PIECE, depth - first);
    Rows piece{b[first], b.stride};
    if (b.stride != V * W) {
      for (int k = 0; k < count; k++) std::memcpy(packed + k * V * W, piece[k], 4 * V * W);
      piece = {packed, V * W};
    }
    const float* left = a.data + static_cast<size_t>(first) * a.column_stride;
    strip<V, W>(c, start, {left, a.row_stride, a.column_stride}, piece, rows, count);
  }
}

// Cover N columns with the widest strips that fit. An empty `start` counts as zero.
template <int N, int W = LANES>
void matmul(Rows c, Rows start, Strided a, Rows b, int rows, int depth) {
  if constexpr (N >= W) {
    constexpr int V = std::min(SUMS / 6, N / W), DONE = N / (V * W) * (V * W);
    for (int j = 0; j < DONE; j += V * W)
      packed_strip<V, W>(c.from_column(j), start.from_column(j), a, b.from_column(j), rows, depth);
    matmul<N - DONE, W>(c.from_column(DONE), start.from_column(DONE), a, b.from_column(DONE),
                        rows, depth);
  } else if constexpr (N > 0) {
    matmul<N, (W > 4 ? 4 : 1)>(c, start, a, b, rows, depth);
  }
}
