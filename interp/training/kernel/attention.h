// Softmax attention, a group of queries and a head at a time.
//
// Scores and patterns are tables of [slot][query], so the softmax runs down whole vectors.
#pragma once

#include "matmul.h"
#include "queries.h"

// The three products between a group's `own` vectors, one a query, and those of its keys.
template <int W>
class GroupProducts {
 public:
  void choose(const Queries& queries, const Group& group) {
    size_ = group.size, slots_ = group.slots, common_ = group.common_keys;
    if (!common_) listed_ = &queries.listed_keys[static_cast<size_t>(group.first_slot) * GROUP];
  }

  // table[s][i] = own[i] · others[key s of i]. `own` has GROUP rows, whatever the group's size.
  void dots(Rows table, Rows own, Rows others) {
    if (common_) {
      transpose(flipped_.rows(W), own, GROUP, W);
      return matmul<GROUP>(table, plain(together(others)), flipped_, slots_, W);
    }
    for (int s = 0; s < slots_; s++)
      for (int first = 0; first < GROUP; first += LANES) {
        Vec each[LANES];
        UNROLLED for (int i = 0; i < LANES; i++)
          each[i] = products<W>(own[first + i], others[listed_[s * GROUP + first + i]]);
        store(table[s] + first, sum_of_each(each));
      }
  }

  // own[i] = the sum over s of table[s][i] others[key s of i]
  void mix(Rows own, Rows table, Rows others) {
    if (common_) return matmul<W>(own, transposed(table), together(others), size_, slots_);
    const int *listed = listed_, slots = slots_;
    for (int i = 0, n = size_; i < n; i++) {
      Vec mixed[W / LANES] = {};
      for (int s = 0; s < slots; s++) {
        const float *other = others[listed[s * GROUP + i]], weight = table[s][i];
        UNROLLED for (int v = 0; v < W / LANES; v++) mixed[v] += weight * load(other + v * LANES);
      }
      UNROLLED for (int v = 0; v < W / LANES; v++) store(own[i] + v * LANES, mixed[v]);
    }
  }

  // others[key s of i] += table[s][i] own[i]
  void spread(Rows others, Rows table, Rows own) {
    if (common_) {
      matmul<W>(keys_.rows(slots_), plain(table), own, slots_, size_);
      return scatter<W>(others, keys_, common_, slots_);
    }
    const int *listed = listed_, slots = slots_;
    for (int i = 0, n = size_; i < n; i++) {
      Vec mine[W / LANES];
      UNROLLED for (int v = 0; v < W / LANES; v++) mine[v] = load(own[i] + v * LANES);
      for (int s = 0; s < slots; s++) {
        float *other = others[listed[s * GROUP + i]], weight = table[s][i];
        UNROLLED for (int v = 0; v < W / LANES; v++)
          store(other + v * LANES, load(other + v * LANES) + weight * mine[v]);
      }
    }
  }

 private:
  Rows together(Rows others) { return gather<W>(keys_.rows(slots_), others, common_, slots_); }

  int size_ = 0, slots_ = 0;
  const int *common_ = nullptr, *listed_ = nullptr;
  Matrix<W> keys_;
  Matrix<GROUP> flipped_;
};

// Heads lie side by side, W apart. Queries have a row each, and GROUP spare rows after the last.
struct Operands {
  Rows q, k, v;
};

// With SHARED, all heads read the same keys and values.
template <int H, int W, bool SHARED>
class Attention {
 public:
  explicit Attention(float scale) : scale_(scale) {}

  void forward(Rows z, Operands in, const Queries& queries) {
    patterns_.rows(queries.slots * H);
    each(queries, [&](const Group& group, int own, int other, Rows pattern) {
      products_.dots(pattern, in.q.from(group.first, own), in.k.from(0, other));
      softmax(pattern, group, &queries.counts[group.first]);
      products_.mix(z.from(group.first, own), pattern, in.v.from(0, other));
    });
  }

  // Sets `d.q`, and adds to `d.k` and `d.v`.
  void backward(Operands d, Rows dz, Operands in, const Queries& queries) {
    each(queries, [&](const Group& group, int own, int other, Rows pattern) {
      const Rows slopes = slopes_.rows(group.slots);
      products_.dots(slopes, dz.from(group.first, own), in.v.from(0, other));
      softmax_backward(slopes, pattern, group.slots);
      products_.spread(d.v.from(0, other), pattern, dz.from(group.first, own));
      products_.spread(d.k.from(0, other), slopes, in.q.from(group.first, own));
      products_.mix(d.q.from(group.first, own), slopes, in.k.from(0, other));
    });
  }

 private:
  // `body` is given a group, the head's first column among queries and among keys, and its pattern.
  template <class Body>
  void each(const Queries& queries, Body body) {
    for (const Group& group : queries.groups) {
      products_.choose(queries, group);
      for (int h = 0; h < H; h++) {
        const Rows pattern{patterns_[group.first_slot * H + h * group.slots], GROUP};
        body(group, h * W, SHARED ? 0 : h * W, pattern);
      }
    }
  }

  void softmax(Rows table, const Group& group, const int* counts) const {
    const float scale = scale_;
    const int slots = group.slots;
    alignas(64) int seen[GROUP] = {};
    alignas(64) float top[GROUP], total[GROUP] = {};
    std::copy_n(counts, group.size, seen);
    EACH(i, GROUP) top[i] = table[0][i];
    for (int s = 1; s < slots; s++)
      EACH(i, GROUP) top[i] = (s < seen[i]) & (table[s][i] > top[i]) ? table[s][i] : top[i];
    for (int s = 0; s < slots; s++)
      EACH(i, GROUP) {
        const float below = scale * (table[s][i] - top[i]);
        total[i] += table[s][i] = exponential(s < seen[i] ? below : -INFINITY);
      }
    EACH(i, GROUP) total[i] = 1 / std::max(total[i], 1.0f);
    for (int s = 0; s < slots; s++) EACH(i, GROUP) table[s][i] *= total[i];
  }

  // From the gradient of the pattern to that of the unscaled scores, in place.
  void softmax_backward(Rows d, Rows pattern, int slots) const {
    const float scale = scale_;
    alignas(64) float mean[GROUP] = {};
    for (int s = 0; s < slots; s++) EACH(i, GROUP) mean[i] += pattern[s][i] * d[s][i];
    for (int s = 0; s < slots; s++)
      EACH(i, GROUP) d[s][i] = scale * pattern[s][i] * (d[s][i] - mean[i]);
  }

  float scale_;
  GroupProducts<W> products_;
  Matrix<GROUP> patterns_, slopes_;
};
