// The embedding layer, from tokens or vectors to the residual stream. D_INPUT is the length of an
// input vector, or 0 for tokens.
#pragma once

#include "call.h"
#include "linear.h"
#include "rotary.h"

constexpr bool TOKENS = D_INPUT == 0;

inline int token_at(const Call& call, Place place) {
  return std::max<int64_t>(call.tokens(place.example)[place.position], 0);
}

class Embedding {
 public:
  Embedding(Layout& layout, Shape shape)
      : inputs_(layout.take(shape.vocabulary, D_MODEL)),
        positions_(ROTARY ? Parameter{} : layout.take(shape.context, D_MODEL)) {}

  Rows forward(const Call& call, const std::vector<Place>& places) {
    const int n = places.size();
    const Rows stream = stream_.rows(n), vectors = vectors_.rows(TOKENS ? 0 : n);
    for (int r = 0; r < n; r++) {
      const auto [example, position] = places[r];
      const int64_t first = (example * call.length + position) * D_INPUT;
      if (ROTARY) std::fill_n(stream[r], padded(D_MODEL), 0);
      else copy<D_MODEL>(stream[r], positions_.value()[position]);
      if (TOKENS) add<D_MODEL>(stream[r], inputs_.value()[token_at(call, places[r])]);
      else std::copy_n(static_cast<const float*>(call.inputs) + first, D_INPUT, vectors[r]);
    }
    if (!TOKENS) matmul<D_MODEL>(stream, plain(vectors), inputs_.value(), n, D_INPUT, onto(stream));
    return stream;
  }

  void learn(const Call& call, const std::vector<Place>& places, Rows d) {
    const Rows dw = inputs_.gradient();
    if (!ROTARY) learn_rows(positions_.gradient(), places, d, [](Place at) { return at.position; });
    if (TOKENS) learn_rows(dw, places, d, [&](Place place) { return token_at(call, place); });
    else matmul<D_MODEL>(dw, transposed(vectors_), d, D_INPUT, places.size(), onto(dw));
  }

 private:
  // Adds `d` to an embedding's gradient. All uses of one row are summed first, so that the row is
  // added to only once, as team.h requires.
  template <class RowOf>
  void learn_rows(Rows gradient, const std::vector<Place>& places, Rows d, RowOf row_of) {
    const int n = places.size();
    readers_.resize(n);
    for (int r = 0; r < n; r++) readers_[r] = {row_of(places[r]), r};
    std::sort(readers_.begin(), readers_.end());
    for (int i = 0; i < n;) {
      alignas(64) float total[padded(D_MODEL)] = {};
      const int row = readers_[i].first;
      for (; i < n && readers_[i].first == row; i++) add<D_MODEL>(total, d[readers_[i].second]);
      add<D_MODEL>(gradient[row], total);
    }
  }

  Parameter inputs_, positions_;
  Matrix<D_MODEL> stream_;
  Matrix<std::max(D_INPUT, 1)> vectors_;
  std::vector<std::pair<int, int>> readers_;
};
