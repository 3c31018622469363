// Softmax attention in which each query lists the rows that it may read.
#pragma once

#include "matmul.h"

struct Query {
  int row;          // where its own residual stream is, among the block's input rows
  const int* keys;  // the input rows it attends to
  int count;
};

// One vector per row and head. With a head stride of 0 all heads share it.
struct PerHead {
  Rows rows;
  int head_stride;

  float* at(int row, int head) const { return rows[row] + head * head_stride; }
};

struct Operands {
  PerHead q, k, v;
};

// W is the width of one head. With GATHERED, q has a row per query and not per input row.
template <int H, int W, bool GATHERED>
class Attention {
 public:
  Attention(int context, float scale) : context_(context), scale_(scale) {}

  void forward(PerHead z, Operands in, const std::vector<Query>& queries) {
    const int n = queries.size();
    pattern_.zeros(static_cast<size_t>(n) * H * context_);
    each(queries, [&](int i, int h, const Query& query, float* p) {
      const float* q = in.q.at(GATHERED ? i : query.row, h);
      float top = -INFINITY;
      for (int s = 0; s < query.count; s++)
        top = std::max(top, p[s] = scale_ * dot<W>(q, in.k.at(query.keys[s], h)));
      for (int s = 0; s < query.count; s++) p[s] -= top;
    });
    exponentiate(pattern_, n * H * context_);
    each(queries, [&](int i, int h, const Query& query, float* p) {
      float total = 0, mixed[W] = {};
      for (int s = 0; s < query.count; s++) total += p[s];
      const float inverse = 1 / total;
      for (int s = 0; s < query.count; s++) add<W>(mixed, in.v.at(query.keys[s], h), p[s] *= inverse);
      std::memcpy(z.at(i, h), mixed, sizeof mixed);
    });
  }

  // Adds to the three gradients in `d`.
  void backward(Operands d, PerHead dz, Operands in, const std::vector<Query>& queries) {
    slope_.reserve(queries.size() * H * context_);
    const auto slope_of = [&](const float* p) { return slope_ + (p - pattern_); };
    each(queries, [&](int i, int h, const Query& query, float* p) {
      float *slope = slope_of(p), mean = 0;
      for (int s = 0; s < query.count; s++)
        mean += p[s] * (slope[s] = dot<W>(dz.at(i, h), in.v.at(query.keys[s], h)));
      for (int s = 0; s < query.count; s++) slope[s] = scale_ * p[s] * (slope[s] - mean);
    });
    each(queries, [&](int i, int h, const Query& query, float* p) {
      const int row = GATHERED ? i : query.row;
      const float* slope = slope_of(p);
      float dq[W] = {};
      for (int s = 0; s < query.count; s++) {
        const int key = query.keys[s];
        add<W>(dq, in.k.at(key, h), slope[s]);
        add<W>(d.k.at(key, h), in.q.at(row, h), slope[s]);
        add<W>(d.v.at(key, h), dz.at(i, h), p[s]);
      }
      add<W>(d.q.at(row, h), dq);
    });
  }

 private:
  template <class Body>
  void each(const std::vector<Query>& queries, Body body) {
    float* p = pattern_;
    for (int i = 0, n = queries.size(); i < n; i++)
      for (int h = 0; h < H; h++, p += context_) body(i, h, queries[i], p);
  }

  int context_;
  float scale_;
  Floats pattern_, slope_;
};
