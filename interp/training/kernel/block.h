// One transformer block. The compiler's command line defines D_MODEL, HEADS, D_HEAD and NORM.
#pragma once

#include "attention.h"
#include "neurons.h"

// What one head's vector, one row of the stream, and all heads' vectors take with their padding.
constexpr int HEAD = padded(D_HEAD), STREAM = padded(D_MODEL), D_ATTN = HEADS * HEAD;
using StreamNorm = Norm<D_MODEL, NormKind::NORM>;
using Stream = Matrix<D_MODEL>;

// The rows that enter a block, with their queries, keys and values side by side in `projected`.
//
// A folded block has none of those. It suits few queries: W_K moves onto the query, and W_V comes
// after the weighted sum. b_K shifts all of a query's scores alike, so it drops out.
struct BlockInput {
  Rows stream, projected;
  int count = 0;

  bool is_folded() const { return !projected.data; }
};

// Work on input rows (`enter`, `leave`) is apart from work on queries (`forward`, `backward`), so
// that the first block can enter a table of embeddings once and serve every tile from it.
class Block {
 public:
  Block(Layout& layout, float scale, float eps)
      : ln1_(layout, eps), ln2_(layout, eps), project_(decltype(project_)::unfilled(layout)),
        out_(decltype(out_)::unfilled(layout)), attention_(scale), folded_attention_(scale) {
    for (int part : {Q, K, V}) {
      for (int h = 0; h < HEADS; h++) layout.fill(head(part, h).weight, D_MODEL, D_HEAD);
      for (int h = 0; h < HEADS; h++) layout.fill(head(part, h).bias, 1, D_HEAD);
    }
    for (int h = 0; h < HEADS; h++) layout.fill(out_.weight.from(h * HEAD, 0), D_HEAD, D_MODEL);
    layout.fill(out_.bias, 1, D_MODEL);
    if (D_MLP) up_ = decltype(up_)::next(layout), down_ = decltype(down_)::next(layout);
  }

  BlockInput enter(Rows stream, int n, bool folded) {
    const Rows x = ln1_.forward(stream, n);
    if (folded) return {stream, {}, n};
    project_.forward(projected_.rows(n), x, n);
    return {stream, projected_, n};
  }

  // The residual stream after this block, one row per query.
  Rows forward(BlockInput input, const Queries& queries) {
    const int n = queries.size(), *rows = queries.rows.data();
    const Rows z = z_.rows(n), stream = gather<D_MODEL>(stream_.rows(n), input.stream, rows, n);
    if (input.is_folded()) {
      attend_folded(z, queries);
    } else {
      gather<D_ATTN>(q_.rows(n + GROUP), input.projected, rows, n);
      attention_.forward(z, operands(q_, input.projected), queries);
    }
    out_.forward(stream, z, n, onto(stream));
    if (!D_MLP) return stream;
    // Without a norm, the backward pass still needs `stream` as the MLP read it.
    const Rows after = NormKind::NORM == NormKind::none ? after_.rows(n) : stream;
    down_.forward(after, neurons_.forward(up_, ln2_.forward(stream, n), n), n, onto(stream));
    return after;
  }

  // `d` is the gradient of what `forward` returned, and becomes that of the queries' own streams.
  // The result is the gradient of `projected`, or if the block is folded, of the normalised input.
  Rows backward(BlockInput input, Rows d, const Queries& queries) {
    const int n = queries.size();
    if (D_MLP) {
      const Rows d_hidden = neurons_.backward(down_, d, n), d_normed = stream_;
      up_.learn(ln2_.output(), d_hidden, n);
      up_.backward(d_normed, d_hidden, n);
      ln2_.backward(d, d_normed, n, d);
    }
    out_.learn(z_, d, n);
    const Rows dz = z_.rows(n + GROUP), dq = dq_.rows(n);
    out_.backward(dz, d, n);
    if (input.is_folded()) return attend_folded_backward(dz, queries, input.count);
    const Rows d_projected = d_projected_.zeros(input.count);
    attention_.backward(operands(dq, d_projected), dz, operands(q_, input.projected), queries);
    scatter<D_ATTN>(d_projected, dq, queries.rows.data(), n);
    return d_projected;
  }

  // From the result of `backward` to the gradient that reaches the input rows through the heads.
  Rows leave(BlockInput input, Rows d_read) {
    const int n = input.count;
    const Rows d = d_input_.rows(n);
    if (!input.is_folded()) {
      project_.learn(ln1_.output(), d_read, n);
      project_.backward(d, d_read, n);
    }
    ln1_.backward(d, d, n);
    return d;
  }

 private:
  // The first column of queries, keys and values.
  static constexpr int Q = 0, K = D_ATTN, V = 2 * D_ATTN;

  Linear<D_MODEL, HEAD> head(int part, int h) const {
    return project_.columns<HEAD>(part + h * HEAD);
  }
  static Rows narrow(Rows rows, int h) { return rows.from(0, h * HEAD); }
  static Rows wide(Rows rows, int h) { return rows.from(0, h * STREAM); }
  static Operands operands(Rows q, Rows projected) {
    return {q, projected.from(0, K), projected.from(0, V)};
  }

  void attend_folded(Rows z, const Queries& queries) {
    const int n = queries.size();
    const Rows x = ln1_.output(), q = q_.rows(n);
    const Rows probe = probe_.rows(n + GROUP), mixed = mixed_.rows(n + GROUP);
    gather<D_MODEL>(asking_.rows(n), x, queries.rows.data(), n);
    project_.columns<D_ATTN>(Q).forward(q, asking_, n);
    for (int h = 0; h < HEADS; h++) head(K, h).backward(wide(probe, h), narrow(q, h), n);
    folded_attention_.forward(mixed, {probe, x, x}, queries);
    for (int h = 0; h < HEADS; h++) head(V, h).forward(narrow(z, h), wide(mixed, h), n);
  }

  Rows attend_folded_backward(Rows dz, const Queries& queries, int inputs) {
    const int n = queries.size();
    const Rows x = ln1_.output(), dx = d_input_.zeros(inputs), d_probe = d_probe_.rows(n);
    const Rows d_mixed = mixed_, d_asking = asking_;
    for (int h = 0; h < HEADS; h++) {
      head(V, h).learn(wide(mixed_, h), narrow(dz, h), n);
      head(V, h).backward(wide(d_mixed, h), narrow(dz, h), n);
    }
    folded_attention_.backward({d_probe, dx, dx}, d_mixed, {probe_, x, x}, queries);
    for (int h = 0; h < HEADS; h++) {
      head(K, h).learn_weight(wide(d_probe, h), narrow(q_, h), n);
      matmul<HEAD>(narrow(dq_, h), plain(wide(d_probe, h)), head(K, h).weight.value(), n, D_MODEL);
    }
    project_.columns<D_ATTN>(Q).learn(asking_, dq_, n);
    project_.columns<D_ATTN>(Q).backward(d_asking, dq_, n);
    scatter<D_MODEL>(dx, d_asking, queries.rows.data(), n);
    return dx;
  }

  StreamNorm ln1_;
  Norm<D_MODEL, D_MLP ? NormKind::NORM : NormKind::none> ln2_;
  Linear<D_MODEL, 3 * D_ATTN> project_;
  Linear<D_ATTN, D_MODEL> out_;
  Linear<D_MODEL, D_HIDDEN> up_;
  Linear<D_HIDDEN, D_MODEL> down_;
  Attention<HEADS, HEAD, false> attention_;
  Attention<HEADS, STREAM, true> folded_attention_;
  Neurons neurons_;

  // A gradient often takes the place of its own activation, so that less has to stay in cache.
  Stream stream_, after_, asking_, d_input_;
  Matrix<D_ATTN> q_, z_, dq_;
  Matrix<3 * D_ATTN> projected_, d_projected_;
  Matrix<HEADS * STREAM> probe_, mixed_, d_probe_;
};
