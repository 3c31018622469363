// One transformer block. The compiler's command line defines PARALLEL.
#pragma once

#include "feedforward.h"
#include "few_tokens.h"
#include "heads.h"
#include "norm.h"

// Which of the three implementations of attention in heads.h a block uses.
enum class Way { plain, few_queries, few_rows };

// A block's input rows (`stream`) and what its heads precompute from them (`offered`). The same
// structure holds the gradients of both.
struct BlockInput {
  Way way;
  int count;
  Rows stream = {}, offered = {};
  // If the MLP's inputs are computed as in few_tokens.h: the sources, and their `projected` rows.
  const Sources* sources = nullptr;
  Rows projected = {};

  // The width of a row of gradients, which holds those of `stream` and `offered` side by side.
  int width() const {
    if (way == Way::few_rows) return STREAM + FewRows::width(count);
    return STREAM + (way == Way::plain ? Plain::width(count) : FewQueries::width(count));
  }
  size_t size() const { return size_of_rows() + (sources ? sources->size() + 1 : 0) * PROJECTED; }
  BlockInput gradient_in(float* floats) const {
    const Rows both{floats, static_cast<size_t>(stride_for(width()))};
    return {way, count, both, both.from(0, STREAM), sources, {floats + size_of_rows(), PROJECTED}};
  }

 private:
  static constexpr size_t PROJECTED = stride_for(FewTokens::WIDTH);
  size_t size_of_rows() const { return static_cast<size_t>(count) * stride_for(width()); }
};

// A transformer block. The work on input rows (`enter`, and its backward pass `leave`) is separate
// from the work on queries (`forward`, `backward`). So the first block can process a table of
// embeddings once, and use it for every tile.
//
// A gradient often overwrites its own activation, so that less has to stay in cache.
class Block {
  template <class Step>
  auto by(Way way, Step step) {
    if (way == Way::plain) return step(plain_);
    return way == Way::few_queries ? step(few_queries_) : step(few_rows_);
  }

 public:
  Block(Layout& layout, Shape shape)
      : ln1_(layout, shape.eps), ln2_(layout, shape.eps), heads_(layout, Rotation(shape.turns)),
        plain_(heads_, shape.scale), few_queries_(heads_, shape.scale),
        few_rows_(heads_, shape.scale), mlp_(D_MLP ? Mlp(layout) : Mlp()),
        few_tokens_(ln2_.gain(), ln2_.bias(), mlp_.up(), shape.eps) {}

  // The clamps that `forward` and `backward` apply. Prepare them for each tile.
  HeldHeads held;

  // `stream` has a row for each of `places`, which must stay as they are until `leave`.
  BlockInput enter(Rows stream, const std::vector<Place>& places, Way way,
                   const Sources* sources = nullptr) {
    const int n = places.size();
    const Rows x = ln1_.forward(stream, n);
    const Rows offered = by(way, [&](auto& route) { return route.offer(x, n, places.data()); });
    if (!HAS_SOURCES || !sources) return {way, n, stream, offered};
    return {way, n, stream, offered, sources, few_tokens_.project(*sources, stream, offered)};
  }

  // Returns the residual stream after this block, with one row per query.
  Rows forward(BlockInput input, const Queries& queries) {
    const int n = queries.size();
    const Rows stream = gather<D_MODEL>(stream_.rows(n), input.stream, queries.rows.data(), n);
    const auto attend = [&](Rows to) {
      by(input.way, [&](auto& route) {
        route.forward(to, input.offered, input.count, queries, held);
      });
      return to;
    };
    if (!D_MLP) return attend(stream);
    if (!PARALLEL) attend(stream);
    if (HAS_SOURCES && input.sources) return forward_from_sources(stream, input, queries);
    // Without a norm, the backward pass still needs `stream` as the MLP read it.
    const Rows after = NormKind::NORM == NormKind::none ? after_.rows(n) : stream;
    mlp_.forward(after, stream, ln2_.forward(stream, n), n);
    return PARALLEL ? attend(after) : after;
  }

  // Adds to `d_input`, given the gradient `d` of the result of `forward`. `d` is overwritten.
  void backward(BlockInput d_input, Rows d, BlockInput input, const Queries& queries) {
    if (HAS_SOURCES && input.sources) return backward_to_sources(d_input, d, input, queries);
    const int n = queries.size();
    const auto attend_backward = [&](auto& route) {
      route.backward(d_input.offered, d, input.offered, input.count, queries, held);
    };
    if (PARALLEL) by(input.way, attend_backward);
    if (D_MLP) ln2_.backward(d, mlp_.backward(stream_, ln2_.output(), d, n), n);
    scatter<D_MODEL>(d_input.stream, d, queries.rows.data(), n);
    if (!PARALLEL) by(input.way, attend_backward);
  }

  // The backward pass of `enter`. Returns the total gradient of the rows that it was given.
  Rows leave(BlockInput d) {
    if (HAS_SOURCES && d.sources)
      few_tokens_.project_backward(*d.sources, d.stream, d.offered, d.projected);
    const Rows d_normed = by(d.way, [&](auto& route) {
      return route.offer_backward(d.offered, ln1_.output(), d.count);
    });
    ln1_.backward(d.stream, d_normed, d.count);
    return d.stream;
  }

 private:
  Rows forward_from_sources(Rows stream, BlockInput input, const Queries& queries) {
    const Rows inputs = mlp_.inputs(queries.size()), after = after_.rows(queries.size());
    few_tokens_.forward(inputs, stream, input.projected, *input.sources, queries, few_rows_);
    mlp_.forward_from_inputs(after, stream, queries.size());
    return after;
  }

  void backward_to_sources(BlockInput d_input, Rows d, BlockInput input, const Queries& queries) {
    const Rows d_inputs = mlp_.backward_to_inputs(d, queries.size());
    few_tokens_.backward(d, d_input.projected, d_inputs, stream_, input.projected, *input.sources);
    scatter<D_MODEL>(d_input.stream, d, queries.rows.data(), queries.size());
    few_rows_.backward_with(d_input.offered, d, input.offered, input.count, queries,
                            [&](const Group& group, int head, Rows slopes) {
                              few_tokens_.add_slopes(slopes, group, head, queries);
                            });
  }

  StreamNorm ln1_;
  Norm<D_MODEL, D_MLP ? NormKind::NORM : NormKind::none> ln2_;
  HeadWeights heads_;
  Plain plain_;
  FewQueries few_queries_;
  FewRows few_rows_;
  Mlp mlp_;
  FewTokens few_tokens_;
  Matrix<D_MODEL> stream_, after_;
};
