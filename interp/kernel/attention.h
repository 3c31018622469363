// The steps of softmax attention, for one group of queries and one head.
//
// Scores and patterns are tables indexed [slot][query], where slot s is a query's s-th key. The
// softmax then handles one query in each lane of a vector.
#pragma once

#include "clamps.h"
#include "matmul.h"
#include "queries.h"

// The three products that attention needs between the vectors of a group's queries (`own`) and
// those of the rows that they attend to (`others`).
template <int W>
class GroupProducts {
 public:
  // table[s][i] = own[i] · others[key s of i]
  void dots(Group group, Rows table, Rows own, Rows others) {
    own = own.from(group.first, 0);
    if (group.has_common_keys) {
      transpose(flipped_.rows(W), own, GROUP, W);
      return matmul<GROUP>(table, plain(together(group, others)), flipped_, group.slots, W);
    }
    for (int s = 0; s < group.slots; s++)
      for (int first = 0; first < GROUP; first += LANES) {
        Vec each[LANES];
        UNROLLED for (int i = 0; i < LANES; i++)
          each[i] = products<W>(own[first + i], others[group.key(s, first + i)]);
        store(table[s] + first, sum_of_each(each));
      }
  }

  // own[i] = the sum over s of table[s][i] others[key s of i]. With `adds`, own[i] += that sum.
  void mix(Group group, Rows own, Rows table, Rows others, bool adds = false) {
    own = own.from(group.first, 0);
    if (group.has_common_keys)
      return matmul<W>(own, transposed(table), together(group, others), group.size, group.slots,
                       adds ? onto(own) : Finish{});
    for (int i = 0; i < group.size; i++) {
      Vec mixed[W / LANES] = {};
      for (int s = 0; s < group.slots; s++) {
        const float *other = others[group.key(s, i)], weight = table[s][i];
        UNROLLED for (int v = 0; v < W / LANES; v++) mixed[v] += weight * load(other + v * LANES);
      }
      UNROLLED for (int v = 0; v < W / LANES; v++)
        store(own[i] + v * LANES, adds ? load(own[i] + v * LANES) + mixed[v] : mixed[v]);
    }
  }

  // others[key s of i] += table[s][i] own[i]
  void spread(Group group, Rows others, Rows table, Rows own) {
    own = own.from(group.first, 0);
    if (group.has_common_keys) {
      matmul<W>(keys_.rows(group.slots), plain(table), own, group.slots, group.size);
      return scatter<W>(others, keys_, group.keys, group.slots);
    }
    for (int i = 0; i < group.size; i++) {
      Vec mine[W / LANES];
      UNROLLED for (int v = 0; v < W / LANES; v++) mine[v] = load(own[i] + v * LANES);
      for (int s = 0; s < group.slots; s++) {
        float *other = others[group.key(s, i)], weight = table[s][i];
        UNROLLED for (int v = 0; v < W / LANES; v++)
          store(other + v * LANES, load(other + v * LANES) + weight * mine[v]);
      }
    }
  }

 private:
  Rows together(const Group& group, Rows others) {
    return gather<W>(keys_.rows(group.slots), others, group.keys, group.slots);
  }

  Matrix<W> keys_;
  Matrix<GROUP> flipped_;
};

// Computes and stores the attention patterns of H heads. The caller supplies the other steps as
// callbacks, each called with a group, a head and a table.
template <int H>
class Patterns {
 public:
  explicit Patterns(float scale) : scale_(scale) {}

  // `score` must fill the table with unscaled scores. `read` is then given the pattern.
  template <class Score, class Read>
  void forward(const Queries& queries, Score score, Read read) {
    patterns_.rows(queries.slots * H);
    for (const Group& group : queries.groups)
      for (int h = 0; h < H; h++) {
        score(group, h, pattern(group, h));
        softmax(pattern(group, h), group, &queries.counts[group.first]);
        read(group, h, pattern(group, h));
      }
  }

  // `unread` is also given the pattern, and must fill the table with the pattern's gradient.
  // `unscore` is then given the gradient of the unscaled scores.
  template <class Unread, class Unscore>
  void backward(const Queries& queries, Unread unread, Unscore unscore) {
    for (const Group& group : queries.groups)
      for (int h = 0; h < H; h++) {
        const Rows slopes = slopes_.rows(group.slots);
        unread(group, h, slopes, pattern(group, h));
        softmax_backward(slopes, pattern(group, h), group.slots);
        unscore(group, h, slopes);
      }
  }

  Rows pattern(const Group& group, int h) {
    return {patterns_[group.first_slot * H + h * group.slots], GROUP};
  }

 private:
  void softmax(Rows table, const Group& group, const int* counts) const {
    const int slots = group.slots;
    alignas(64) float seen[GROUP] = {};
    std::copy_n(counts, group.size, seen);
    for (int i = 0; i < GROUP; i += LANES) {
      const Vec visible = load(seen + i), scale = repeated(scale_);
      Vec top = repeated(-INFINITY), total{}, slot{};
      for (int s = 0; s < slots; s++, slot += 1)
        top = slot < visible ? larger(top, load(table[s] + i)) : top;
      slot = Vec{};
      for (int s = 0; s < slots; s++, slot += 1) {
        const Vec weight = slot < visible ? exponential(scale * (load(table[s] + i) - top)) : Vec{};
        store(table[s] + i, weight), total += weight;
      }
      const Vec inverse = visible > 0 ? 1 / total : Vec{};
      for (int s = 0; s < slots; s++) store(table[s] + i, load(table[s] + i) * inverse);
    }
  }

  // Turns the gradient `d` of the pattern into that of the unscaled scores, in place.
  void softmax_backward(Rows d, Rows pattern, int slots) const {
    for (int i = 0; i < GROUP; i += LANES) {
      const Vec scale = repeated(scale_);
      Vec mean{};
      for (int s = 0; s < slots; s++) mean += load(pattern[s] + i) * load(d[s] + i);
      for (int s = 0; s < slots; s++)
        store(d[s] + i, scale * load(pattern[s] + i) * (load(d[s] + i) - mean));
    }
  }

  float scale_;
  Matrix<GROUP> patterns_, slopes_;
};

// A vector for each row and head. If `step` is 0, all heads share one vector.
struct PerHead {
  Rows rows;
  int step;

  Rows operator[](int head) const { return rows.from(0, head * step); }
};

// The inputs of attention. `q` has a row for each query, and `k` and `v` one for each input row.
struct Operands {
  PerHead q, k, v;
};

// Standard multi-head attention, for H heads. Queries and keys have width W, and values W_VALUE.
template <int H, int W, int W_VALUE = W>
class Attention {
 public:
  explicit Attention(float scale) : patterns_(scale) {}

  void forward(Rows z, Operands in, const Queries& queries, const HeldHeads& held) {
    patterns_.forward(
        queries,
        [&](const Group& g, int h, Rows scores) { keys_.dots(g, scores, in.q[h], in.k[h]); },
        [&](const Group& g, int h, Rows pattern) {
          held.hold_pattern(g, h, pattern);
          values_.mix(g, z.from(0, h * W_VALUE), pattern, in.v[h]);
        });
  }

  // Overwrites the gradient `d.q`, which may alias `in.q`, and adds to `d.k` and `d.v`.
  void backward(Operands d, Rows dz, Operands in, const Queries& queries, const HeldHeads& held) {
    patterns_.backward(
        queries,
        [&](const Group& g, int h, Rows slopes, Rows pattern) {
          values_.dots(g, slopes, dz.from(0, h * W_VALUE), in.v[h]);
          values_.spread(g, d.v[h], pattern, dz.from(0, h * W_VALUE));
        },
        [&](const Group& g, int h, Rows slopes) {
          held.cut_scores(g, h, slopes);
          keys_.spread(g, d.k[h], slopes, in.q[h]);
          keys_.mix(g, d.q[h], slopes, in.k[h]);
        });
  }

 private:
  Patterns<H> patterns_;
  GroupProducts<W> keys_;
  GroupProducts<W_VALUE> values_;
};
