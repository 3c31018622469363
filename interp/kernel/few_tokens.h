// A faster way to compute the inputs of the first block's MLP, for Llama blocks over few tokens.
//
// With rotary positions, a token's embedding and what each head writes on attending to it depend on
// the token alone. Call these 1 + HEADS vectors its *sources*. After the first attention, a row of
// the stream is a weighted sum of a few sources, and RMSNorm only scales that sum. So each source
// goes through the norm's gain and the MLP's first matrix once for the whole batch, and a row's
// MLP inputs are the same weighted sum of the results.
#pragma once

#include "embedding.h"
#include "feedforward.h"
#include "heads.h"
#include "norm.h"

constexpr bool HAS_SOURCES = TOKENS && ROTARY && GATED && D_MLP && !PARALLEL &&
                             NormKind::NORM == NormKind::RMS;

// Numbers the sources of a batch's distinct tokens.
struct Sources {
  static constexpr int EACH = 1 + HEADS;

  std::vector<int> rows;   // for each token, the first of the block's input rows that holds it
  std::vector<int> first;  // for each input row, the number of its token's first source

  int size() const { return EACH * rows.size(); }
  void collect(const Call& call, const std::vector<Place>& places) {
    rows.clear(), first.clear();
    for (const Place place : places) {
      const auto found = std::find_if(rows.begin(), rows.end(), [&](int row) {
        return token_at(call, places[row]) == token_at(call, place);
      });
      const size_t token = found - rows.begin();
      if (token == rows.size()) rows.push_back(first.size());
      first.push_back(EACH * token);
    }
  }
  // Returns one source, from the block's input rows and what `FewRows` offers, or their gradients.
  float* vector(int source, Rows stream, Rows offered) const {
    const int row = rows[source / EACH], head = source % EACH - 1;
    return head < 0 ? stream[row] : wide(offered, head)[row];
  }
};

class FewTokens {
 public:
  static constexpr int WIDTH = GatedMlp::INPUTS;

  FewTokens() = default;
  FewTokens(Parameter gain, Linear<D_MODEL, WIDTH> up, float eps)
      : gain_(gain), up_(up), eps_(eps) {}

  // Returns the MLP inputs of each source, before the norm's scale. This is done once for a batch.
  Rows project(const Sources& sources, Rows stream, Rows offered) {
    const int n = sources.size();
    const Rows vectors = vectors_.rows(n), gained = gained_.rows(n), projected = projected_.rows(n);
    const float* gain = gain_.value()[0];
    for (int r = 0; r < n; r++) {
      copy<D_MODEL>(vectors[r], sources.vector(r, stream, offered));
      for (int i = 0; i < D_MODEL; i += LANES)
        store(gained[r] + i, load(vectors[r] + i) * load(gain + i));
    }
    up_.multiply(projected, gained, n);
    return projected;
  }

  // The backward pass of `project`, which adds to `d_stream` and `d_offered`.
  void project_backward(const Sources& sources, Rows d_stream, Rows d_offered, Rows d_projected) {
    const int n = sources.size();
    const Rows d_gained = gained_;
    const float* gain = gain_.value()[0];
    float* d_gain = gain_.gradient()[0];
    up_.learn_weight(gained_, d_projected, n), up_.backward(d_gained, d_projected, n);
    for (int r = 0; r < n; r++) {
      float* d_vector = sources.vector(r, d_stream, d_offered);
      for (int i = 0; i < D_MODEL; i += LANES) {
        const Vec d = load(d_gained[r] + i);
        store(d_gain + i, load(d_gain + i) + d * load(vectors_[r] + i));
        store(d_vector + i, load(d_vector + i) + d * load(gain + i));
      }
    }
  }

  // Writes the MLP's `inputs` for the queries, whose `stream` has had `attention` added to it.
  void forward(Rows inputs, Rows stream, Rows projected, const Sources& sources,
               const Queries& queries, FewRows& attention) {
    list_terms(sources, queries, attention);
    scales_.resize(queries.size());
    for (int r = 0; r < queries.size(); r++) {
      const float squares = sum_of_lanes(products<D_MODEL>(stream[r], stream[r]));
      scales_[r] = 1 / std::sqrt(squares / D_MODEL + eps_);
    }
    by_columns([&](int column, auto vectors) {
      mix<vectors>(inputs.from(0, column), projected.from(0, column));
    });
  }

  // Adds to `d_projected`, and adds to `d_stream` the gradient that passes through the norm's
  // scale. `add_slopes` then gives the gradient that goes to the attention patterns.
  void backward(Rows d_stream, Rows d_projected, Rows d_inputs, Rows stream, Rows projected) {
    by_columns([&](int column, auto vectors) {
      unmix<vectors>(d_projected.from(0, column), d_inputs.from(0, column),
                     projected.from(0, column));
    });
    for (size_t r = 0; r < scales_.size(); r++) {
      float along = 0;
      for (int t = starts_[r]; t < starts_[r + 1]; t++) along += terms_[t].weight * terms_[t].slope;
      const float factor = along * scales_[r] * scales_[r] / D_MODEL;
      UNROLLED for (int i = 0; i < D_MODEL; i += LANES)
        store(d_stream[r] + i, load(d_stream[r] + i) - factor * load(stream[r] + i));
    }
  }

  // Adds to the gradient of one head's pattern, which is a table indexed [slot][query].
  void add_slopes(Rows slopes, const Group& group, int head, const Queries& queries) const {
    for (int i = 0; i < group.size; i++) {
      const int count = queries.counts[group.first + i];
      const Term* of_head = &terms_[starts_[group.first + i]] + 1 + head * count;
      for (int s = 0; s < count; s++) slopes[s][i] += of_head[s].slope;
    }
  }

 private:
  // One source in one query's weighted sum. `slope` is the gradient of the weight.
  struct Term {
    int source;
    float weight, slope;
  };

  // A query's terms are its own embedding, and then each head's keys in order.
  void list_terms(const Sources& sources, const Queries& queries, FewRows& attention) {
    starts_.assign(1, 0);
    for (int count : queries.counts) starts_.push_back(starts_.back() + 1 + HEADS * count);
    terms_.resize(starts_.back());
    Term* next = terms_.data();
    for (const Group& group : queries.groups)
      for (int i = 0; i < group.size; i++) {
        *next++ = {sources.first[queries.rows[group.first + i]], 1, 0};
        for (int h = 0; h < HEADS; h++) {
          const Rows pattern = attention.pattern(group, h);
          for (int s = 0, count = queries.counts[group.first + i]; s < count; s++)
            *next++ = {sources.first[group.key(s, i)] + 1 + h, pattern[s][i], 0};
        }
      }
  }

  // Calls body(first column, number of vectors) for strips of the MLP's inputs. A query's strip
  // fits in registers, and that of all the sources in the L1 cache.
  template <class Body>
  static void by_columns(Body body) {
    constexpr int STRIP = 8, WHOLE = WIDTH / LANES / STRIP, REST = WIDTH / LANES % STRIP;
    for (int i = 0; i < WHOLE; i++) body(i * STRIP * LANES, std::integral_constant<int, STRIP>());
    if constexpr (REST > 0) body(WHOLE * STRIP * LANES, std::integral_constant<int, REST>());
  }

  template <int VECTORS>
  void mix(Rows inputs, Rows projected) const {
    const Term* term = terms_.data();
    for (int r = 0, n = scales_.size(); r < n; r++) {
      Vec sums[VECTORS] = {};
      for (const Term* end = terms_.data() + starts_[r + 1]; term < end; term++) {
        const float *source = projected[term->source], weight = term->weight;
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[v] += weight * load(source + v * LANES);
      }
      const float scale = scales_[r];
      UNROLLED for (int v = 0; v < VECTORS; v++) store(inputs[r] + v * LANES, scale * sums[v]);
    }
  }

  template <int VECTORS>
  void unmix(Rows d_projected, Rows d_inputs, Rows projected) {
    Term* term = terms_.data();
    for (int r = 0, n = scales_.size(); r < n; r++) {
      Vec d[VECTORS];
      UNROLLED for (int v = 0; v < VECTORS; v++) d[v] = scales_[r] * load(d_inputs[r] + v * LANES);
      for (const Term* end = terms_.data() + starts_[r + 1]; term < end; term++) {
        const float *source = projected[term->source], weight = term->weight;
        float* d_source = d_projected[term->source];
        Vec dot{};
        UNROLLED for (int v = 0; v < VECTORS; v++) {
          dot += d[v] * load(source + v * LANES);
          store(d_source + v * LANES, load(d_source + v * LANES) + weight * d[v]);
        }
        term->slope += sum_of_lanes(dot);
      }
    }
  }

  Parameter gain_;
  Linear<D_MODEL, WIDTH> up_;
  float eps_ = 0;
  Matrix<D_MODEL> vectors_, gained_;
  Matrix<WIDTH> projected_;
  std::vector<Term> terms_;
  std::vector<int> starts_;    // where each query's terms begin, and where the last one's end
  std::vector<float> scales_;  // the factor by which the norm scales each query's row
};
