// The matrix product C = A B, for matrices that fit in cache. The width of C is a compile-time
// constant.
#pragma once

#include "rows.h"

// The left factor A. It is read one number at a time, so transposing it costs nothing.
struct Strided {
  const float* data;
  size_t row_stride, column_stride;

  Strided from(int row, int column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};
inline Strided plain(Rows rows) { return {rows.data, rows.stride, 1}; }
inline Strided transposed(Rows rows) { return {rows.data, 1, rows.stride}; }

// An operation applied to the product as it is stored, such as a ReLU or adding the matrix `other`.
// `other` may be C itself.
struct Finish {
  enum Kind { NOTHING, ADD, RELU, WHERE_POSITIVE, MULTIPLY } kind = NOTHING;
  Rows other;
};
inline Finish onto(Rows other) { return {Finish::ADD, other}; }

// Computes a patch of C, R rows by V vectors, in registers. The sums begin at `start`.
template <int R, int V>
INLINE void patch(Rows c, Rows start, Strided a, Rows b, int top, int depth, const Finish& finish) {
  Vec sums[R][V] = {};
  const auto each = [&](Rows matrix, auto body) {
    UNROLLED for (int r = 0; r < R; r++)
      UNROLLED for (int v = 0; v < V; v++) body(sums[r][v], matrix[top + r] + v * LANES);
  };
  if (start.data) each(start, [](Vec& sum, float* x) { sum = load(x); });
  const float *left = a.from(top, 0).data, *right = b.data;
  for (int k = 0; k < depth; k++, left += a.column_stride, right += b.stride) {
    UNROLLED for (int r = 0; r < R; r++)
      UNROLLED for (int v = 0; v < V; v++)
        sums[r][v] += left[r * a.row_stride] * load(right + v * LANES);
  }
  if (finish.kind == Finish::ADD)
    each(finish.other, [](Vec& sum, float* x) { sum += load(x); });
  else if (finish.kind == Finish::RELU)
    each(c, [](Vec& sum, float*) { sum = sum < 0 ? Vec{} : sum; });
  else if (finish.kind == Finish::WHERE_POSITIVE)
    each(finish.other, [](Vec& sum, float* x) { sum = load(x) > 0 ? sum : Vec{}; });
  else if (finish.kind == Finish::MULTIPLY)
    each(finish.other, [](Vec& sum, float* x) { sum *= load(x); });
  each(c, [](Vec& sum, float* x) { store(x, sum); });
}

template <int V>
__attribute__((noinline)) void strip(Rows c, Rows start, Strided a, Rows b, int rows, int depth,
                                     Finish finish) {
  constexpr int R = std::min(8, SUMS / V);
  int top = 0;
  for (; top + R <= rows; top += R) patch<R, V>(c, start, a, b, top, depth, finish);
  for (; top + 2 <= rows; top += 2) patch<2, V>(c, start, a, b, top, depth, finish);
  if (top < rows) patch<1, V>(c, start, a, b, top, depth, finish);
}

// Splits a long inner dimension into pieces, so that the part of B in use stays in the L1 cache.
template <int V>
void strip_in_pieces(Rows c, Rows start, Strided a, Rows b, int rows, int depth, Finish finish) {
  constexpr int HEIGHT = 192, DEEPEST = 128;
  if (depth <= DEEPEST) return strip<V>(c, start, a, b, rows, depth, finish);
  const int pieces = (depth + DEEPEST - 1) / DEEPEST, piece = (depth + pieces - 1) / pieces;
  alignas(64) float buffer[HEIGHT * V * LANES];
  const Rows partial{buffer, V * LANES};
  for (int top = 0; top < rows; top += HEIGHT)
    for (int k = 0; k < depth; k += piece) {
      const bool is_last = k + piece >= depth;
      strip<V>(is_last ? c.from(top, 0) : partial, k ? partial : start.from(top, 0), a.from(top, k),
               b.from(k, 0), std::min(HEIGHT, rows - top), std::min(piece, depth - k),
               is_last ? Finish{finish.kind, finish.other.from(top, 0)} : Finish{});
    }
}

// Computes the N columns of C in the widest strips that fit. Any `bias` is added to each row.
template <int N>
void matmul(Rows c, Strided a, Rows b, int rows, int depth, Finish finish = {},
            float* bias = nullptr) {
  constexpr int V = std::min(SUMS / 6, padded(N) / LANES), WIDTH = V * LANES;
  constexpr int WHOLE = padded(N) / WIDTH * WIDTH, REST = (padded(N) - WHOLE) / LANES;
  const auto from_column = [&](int j, auto fill) {
    fill(c.from(0, j), Rows{bias, 0}.from(0, j), a, b.from(0, j), rows, depth,
         Finish{finish.kind, finish.other.from(0, j)});
  };
  for (int j = 0; j < WHOLE; j += WIDTH) from_column(j, strip_in_pieces<V>);
  if constexpr (REST > 0) from_column(WHOLE, strip_in_pieces<REST>);
}
