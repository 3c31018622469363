// A faster way to compute the inputs of the first block's MLP, if there are few distinct tokens.
//
// A row's embedding, and what each head writes on attending to that row, are its 1 + HEADS
// *sources*. They depend only on the row's token and position, and with rotary positions only on
// its token. After the first attention, a row of the stream is a weighted sum of a few sources.
// The norm is linear, apart from one scale for the whole row. So each source goes through the
// norm's linear part and the MLP's first matrix once for the whole batch. A row's MLP inputs are
// the same weighted sum of the results, times that scale.
#pragma once

#include "embedding.h"
#include "feedforward.h"
#include "heads.h"
#include "norm.h"

constexpr bool HAS_SOURCES = TOKENS && D_MLP && !PARALLEL && NormKind::NORM != NormKind::none;

// Numbers the distinct sources of the first block's input rows.
struct Sources {
  static constexpr int EACH = 1 + HEADS;

  std::vector<int> rows;   // the first input row that has each set of sources
  std::vector<int> first;  // for each input row, the index of its first source

  int size() const { return EACH * rows.size(); }
  void collect(const Call& call, const std::vector<Place>& places) {
    rows.clear(), first.clear();
    for (const Place place : places) {
      const auto is_alike = [&](int row) {
        return token_at(call, places[row]) == token_at(call, place);
      };
      const auto found = ROTARY ? std::find_if(rows.begin(), rows.end(), is_alike) : rows.end();
      const size_t set = found - rows.begin();
      if (set == rows.size()) rows.push_back(first.size());
      first.push_back(EACH * set);
    }
  }
  // Returns a source's row, which is in `stream` for an embedding and in `offered` for a head.
  // Given the gradients of those two, it returns that row's gradient.
  float* row_of(int source, Rows stream, Rows offered) const {
    const int row = rows[source / EACH], head = source % EACH - 1;
    return head < 0 ? stream[row] : wide(offered, head)[row];
  }
};

class FewTokens {
  // Whether a LayerNorm or a plain MLP adds a bias to the MLP's inputs. A gated MLP adds its own
  // bias later.
  static constexpr bool HAS_BIASES = StreamNorm::HAS_BIAS || !GATED;

 public:
  static constexpr int WIDTH = Mlp::INPUTS;

  FewTokens(Parameter gain, Parameter bias, Linear<D_MODEL, WIDTH> up, float eps)
      : gain_(gain), bias_(bias), up_(up), eps_(eps) {}

  // Returns the MLP inputs of each source, before the norm's scale. This is done once for a batch.
  // The result has a row for each source, and then one row for the biases.
  Rows project(const Sources& sources, Rows stream, Rows offered) {
    const int n = sources.size();
    const Rows vectors = vectors_.rows(n), gained = gained_.rows(n + 1);
    for (int r = 0; r < n; r++) {
      centre(vectors[r], sources.row_of(r, stream, offered));
      for (int i = 0; i < D_MODEL; i += LANES) store(gained[r] + i, load(vectors[r] + i) * gain(i));
    }
    if (StreamNorm::HAS_BIAS) copy<D_MODEL>(gained[n], bias_.value()[0]);
    else std::fill_n(gained[n], STREAM, 0);
    up_.multiply(projected_.rows(n + 1), gained, n + 1);
    if (!GATED) add<WIDTH>(projected_[n], up_.bias.value()[0]);
    return projected_;
  }

  // The backward pass of `project`, which adds to `d_stream` and `d_offered`.
  void project_backward(const Sources& sources, Rows d_stream, Rows d_offered, Rows d_projected) {
    const int n = sources.size();
    const Rows d = gained_;
    up_.learn_weight(gained_, d_projected, n + 1), up_.backward(d, d_projected, n + 1);
    if (!GATED) up_.learn_bias(d_projected.from(n, 0), 1);
    if (StreamNorm::HAS_BIAS) add<D_MODEL>(bias_.gradient()[0], d[n]);
    for (int r = 0; r < n; r++) {
      for (int i = 0; StreamNorm::HAS_GAIN && i < D_MODEL; i += LANES) {
        float* d_gain = gain_.gradient()[0] + i;
        store(d_gain, load(d_gain) + load(d[r] + i) * load(vectors_[r] + i));
        store(d[r] + i, load(d[r] + i) * gain(i));
      }
      centre(d[r], d[r]), add<D_MODEL>(sources.row_of(r, d_stream, d_offered), d[r]);
    }
  }

  // Writes the MLP's `inputs` for each query. `stream` is the residual stream after attention, and
  // `attention` supplies the patterns.
  void forward(Rows inputs, Rows stream, Rows projected, const Sources& sources,
               const Queries& queries, FewRows& attention) {
    scales_.resize(queries.size());
    for (int r = 0; r < queries.size(); r++) {
      alignas(64) float x[STREAM];
      centre(x, stream[r]);
      scales_[r] = 1 / std::sqrt(sum_of_lanes(products<D_MODEL>(x, x)) / D_MODEL + eps_);
    }
    list_terms(sources, queries, attention);
    by_columns([&](int column, auto vectors) {
      mix<vectors>(inputs.from(0, column), projected.from(0, column), sources.size());
    });
  }

  // Adds to `d_projected`, and adds to `d_stream` the gradient that passes through the norm's
  // scale. `add_slopes` then gives the gradient that goes to the attention patterns.
  void backward(Rows d_stream, Rows d_projected, Rows d_inputs, Rows stream, Rows projected,
                const Sources& sources) {
    const int n = scales_.size();
    by_columns([&](int column, auto vectors) {
      unmix<vectors>(d_projected.from(0, column), d_inputs.from(0, column),
                     projected.from(0, column));
    });
    for (int r = 0; r < n; r++) {
      if (HAS_BIASES) add<WIDTH>(d_projected[sources.size()], d_inputs[r]);
      float along = 0;
      for (int t = starts_[r]; t < starts_[r + 1]; t++) along += terms_[t].weight * terms_[t].slope;
      const float factor = along * scales_[r] * scales_[r] / D_MODEL;
      alignas(64) float x[STREAM];
      centre(x, stream[r]);
      UNROLLED for (int i = 0; i < D_MODEL; i += LANES)
        store(d_stream[r] + i, load(d_stream[r] + i) - factor * load(x + i));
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

  // Copies a row, and for a LayerNorm subtracts its mean.
  static INLINE void centre(float* to, const float* from) {
    const float sum = StreamNorm::CENTRES ? sum_of_lanes(partial_sums<D_MODEL>(from)) : 0;
    UNROLLED for (int i = 0; i < D_MODEL; i += LANES)
      store(to + i, padded_with<D_MODEL>(0, load(from + i) - sum / D_MODEL, i));
  }
  Vec gain(int first) const {
    return StreamNorm::HAS_GAIN ? load(gain_.value()[0] + first) : repeated(1);
  }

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

  // Calls body(first column, number of vectors) for strips of the MLP's inputs. A strip is so
  // narrow that one query's sums fit in registers, and all the sources' values fit in the L1 cache.
  template <class Body>
  static void by_columns(Body body) {
    constexpr int STRIP = 8, ALL = padded(WIDTH) / LANES, WHOLE = ALL / STRIP, REST = ALL % STRIP;
    for (int i = 0; i < WHOLE; i++) body(i * STRIP * LANES, std::integral_constant<int, STRIP>());
    if constexpr (REST > 0) body(WHOLE * STRIP * LANES, std::integral_constant<int, REST>());
  }

  template <int VECTORS>
  void mix(Rows inputs, Rows projected, int row_of_biases) const {
    const float* biases = projected[row_of_biases];
    const Term* term = terms_.data();
    for (int r = 0, n = scales_.size(); r < n; r++) {
      Vec sums[VECTORS] = {};
      for (const Term* end = terms_.data() + starts_[r + 1]; term < end; term++) {
        const float *source = projected[term->source], weight = term->weight;
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[v] += weight * load(source + v * LANES);
      }
      const float scale = scales_[r];
      UNROLLED for (int v = 0; v < VECTORS; v++) {
        const Vec scaled = scale * sums[v];
        store(inputs[r] + v * LANES, HAS_BIASES ? scaled + load(biases + v * LANES) : scaled);
      }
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

  Parameter gain_, bias_;
  Linear<D_MODEL, WIDTH> up_;
  float eps_;
  Matrix<D_MODEL> vectors_, gained_;
  Matrix<WIDTH> projected_;
  std::vector<Term> terms_;
  std::vector<int> starts_;    // where each query's terms begin, and where the last one's end
  std::vector<float> scales_;  // the factor by which the norm scales each query's row
};
