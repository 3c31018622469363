// One transformer block. The compiler's command line defines NORM.
#pragma once

#include "heads.h"
#include "neurons.h"
#include "norm.h"

using StreamNorm = Norm<D_MODEL, NormKind::NORM>;

// Which of the three implementations of attention in heads.h a block uses.
enum class Way { plain, few_queries, few_rows };

// A block's input rows (`stream`) and what its heads precompute from them (`offered`). The same
// structure holds the gradients of both.
struct BlockInput {
  Way way;
  int count;
  Rows stream = {}, offered = {};

  // The width of a row of gradients, which holds those of `stream` and `offered` side by side.
  int width() const {
    if (way == Way::few_rows) return STREAM + FewRows::width(count);
    return STREAM + (way == Way::plain ? Plain::width(count) : FewQueries::width(count));
  }
  size_t size() const { return static_cast<size_t>(count) * stride_for(width()); }
  BlockInput gradient_in(float* floats) const {
    const Rows both{floats, static_cast<size_t>(stride_for(width()))};
    return {way, count, both, both.from(0, STREAM)};
  }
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
  Block(Layout& layout, float scale, float eps)
      : ln1_(layout, eps), ln2_(layout, eps), heads_(layout), plain_(heads_, scale),
        few_queries_(heads_, scale), few_rows_(heads_, scale) {
    if (D_MLP) up_ = decltype(up_)::next(layout), down_ = decltype(down_)::next(layout);
  }

  BlockInput enter(Rows stream, int n, Way way) {
    const Rows x = ln1_.forward(stream, n);
    return {way, n, stream, by(way, [&](auto& route) { return route.offer(x, n); })};
  }

  // Returns the residual stream after this block, with one row per query.
  Rows forward(BlockInput input, const Queries& queries) {
    const int n = queries.size();
    const Rows stream = gather<D_MODEL>(stream_.rows(n), input.stream, queries.rows.data(), n);
    by(input.way, [&](auto& route) { route.forward(stream, input.offered, input.count, queries); });
    if (!D_MLP) return stream;
    // Without a norm, the backward pass still needs `stream` as the MLP read it.
    const Rows after = NormKind::NORM == NormKind::none ? after_.rows(n) : stream;
    down_.forward(after, neurons_.forward(up_, ln2_.forward(stream, n), n), n, onto(stream));
    return after;
  }

  // Adds to `d_input`, given the gradient `d` of the result of `forward`. `d` is overwritten.
  void backward(BlockInput d_input, Rows d, BlockInput input, const Queries& queries) {
    const int n = queries.size();
    if (D_MLP) {
      const Rows d_hidden = neurons_.backward(down_, d, n);
      ln2_.backward(d, up_.learn_and_backward(stream_, ln2_.output(), d_hidden, n), n);
    }
    scatter<D_MODEL>(d_input.stream, d, queries.rows.data(), n);
    by(input.way, [&](auto& route) {
      route.backward(d_input.offered, d, input.offered, input.count, queries);
    });
  }

  // The backward pass of `enter`. Returns the total gradient of the rows that it was given.
  Rows leave(BlockInput d) {
    const Rows d_normed = by(d.way, [&](auto& route) {
      return route.offer_backward(d.offered, ln1_.output(), d.count);
    });
    ln1_.backward(d.stream, d_normed, d.count);
    return d.stream;
  }

 private:
  StreamNorm ln1_;
  Norm<D_MODEL, D_MLP ? NormKind::NORM : NormKind::none> ln2_;
  HeadWeights heads_;
  Plain plain_;
  FewQueries few_queries_;
  FewRows few_rows_;
  Linear<D_MODEL, D_HIDDEN> up_;
  Linear<D_HIDDEN, D_MODEL> down_;
  Neurons neurons_;
  Matrix<D_MODEL> stream_, after_;
};
