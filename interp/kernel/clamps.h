// Applying a call's clamps to one block's heads. No gradient passes through a clamped value.
#pragma once

#include "call.h"
#include "queries.h"
#include "rows.h"

// What the clamps hold a block's patterns and head outputs at, for the queries of one tile.
class HeldHeads {
 public:
  // Looks up the clamps of `layer` for the queries at `places`. `has_tokens` is false if the inputs
  // are vectors.
  void prepare(const Call& call, Shape shape, bool has_tokens, int layer,
               const std::vector<Place>& places) {
    call_ = &call, shape_ = shape, has_tokens_ = has_tokens, places_ = places.data();
    for (int h = 0; h < HEADS; h++) patterns_[h].clear(), outputs_[h].clear();
    for (const Clamp* clamp = call.clamps; clamp < call.clamps + call.clamp_count; clamp++) {
      if (clamp->layer != layer) continue;
      auto& of_queries = (clamp->kind == Clamp::OUTPUT ? outputs_ : patterns_)[clamp->head];
      of_queries.resize(places.size());
      for (size_t i = 0; i < places.size(); i++)
        if (clamp->holds_at(places[i])) of_queries[i] = clamp;
    }
  }

  // Overwrites the clamped queries' entries in a group's `pattern`.
  void hold_pattern(const Group& group, int h, Rows pattern) const {
    each_clamped(patterns_[h], group.first, group.size, [&](int i, const Clamp& clamp) {
      for (int s = 0; s < group.slots; s++) pattern[s][i] = 0;
      write_pattern(pattern.from(0, i), clamp, places_[group.first + i]);
    });
  }

  // Zeroes the clamped queries' entries in the gradient of a group's scores.
  void cut_scores(const Group& group, int h, Rows slopes) const {
    each_clamped(patterns_[h], group.first, group.size, [&](int i, const Clamp&) {
      for (int s = 0; s < group.slots; s++) slopes[s][i] = 0;
    });
  }

  // Overwrites the clamped outputs in `z`, which has a row for each of n queries.
  void hold_outputs(Rows z, int n) const { write_outputs(z, n, false); }

  // Zeroes the clamped outputs' entries in their gradient `dz`.
  void cut_outputs(Rows dz, int n) const { write_outputs(dz, n, true); }

 private:
  // For each query, the clamp that holds it or null. The list is empty if the head has no clamp.
  using OfQueries = std::vector<const Clamp*>;

  template <class Body>
  static void each_clamped(const OfQueries& clamps, int first, int count, Body body) {
    for (int i = 0; !clamps.empty() && i < count; i++)
      if (clamps[first + i]) body(i, *clamps[first + i]);
  }

  void write_outputs(Rows z, int n, bool are_zeros) const {
    for (int h = 0; h < HEADS; h++) {
      const Rows of_head = z.from(0, h * padded(D_HEAD));
      // Under a role's clamp, a padding query attends to nothing, so its output is zero, without b_V.
      each_clamped(patterns_[h], 0, n, [&](int i, const Clamp& clamp) {
        if (clamp.kind != Clamp::PATTERN && !is_key(places_[i])) std::fill_n(of_head[i], D_HEAD, 0);
      });
      each_clamped(outputs_[h], 0, n, [&](int i, const Clamp& clamp) {
        if (are_zeros) std::fill_n(of_head[i], D_HEAD, 0);
        else std::copy_n(clamp.row(places_[i]), D_HEAD, of_head[i]);
      });
    }
  }

  // Writes one query's pattern down the first column of `pattern`, which starts as zeros.
  void write_pattern(Rows pattern, const Clamp& clamp, Place query) const {
    const int end = shape_.causal ? query.position + 1 : call_->length;
    int slots = 0;
    float total = 0;
    for (int key = 0; key < end; key++) {
      if (!is_key({query.example, key})) continue;
      const bool is_given = clamp.kind == Clamp::PATTERN;
      total += *pattern[slots++] = is_given ? clamp.row(query)[key] : fits(clamp.kind, query, key);
    }
    if (clamp.kind == Clamp::PATTERN) return;
    // A query with no key that fits its role attends to the first key.
    if (total == 0) *pattern[0] = 1;
    for (int s = 0; total > 1 && s < slots; s++) *pattern[s] /= total;
  }

  bool fits(Clamp::Kind role, Place query, int key) const {
    if (role == Clamp::PREVIOUS) return key == query.position - 1;
    if (role == Clamp::FIRST || !has_tokens_) return false;
    const int64_t* tokens = call_->tokens(query.example);
    const int copy = role == Clamp::PREFIX ? key - 1 : key;
    return 0 <= copy && copy < query.position && tokens[copy] == tokens[query.position];
  }

  bool is_key(Place place) const {
    return !has_tokens_ || !shape_.is_padding(call_->tokens(place.example)[place.position]);
  }

  const Call* call_ = nullptr;
  Shape shape_ = {};
  bool has_tokens_ = true;
  const Place* places_ = nullptr;
  OfQueries patterns_[HEADS], outputs_[HEADS];
};
