// One transformer block. The compiler's command line defines D_MODEL, HEADS, D_HEAD, D_MLP and NORM.
#pragma once

#include "attention.h"
#include "layers.h"

using Norm = LayerNorm<D_MODEL, NORM>;
using Stream = Matrix<D_MODEL>;
constexpr int D_ATTN = HEADS * D_HEAD, D_HIDDEN = std::max(D_MLP, 1);

// Work on input rows (`enter`, `leave`) is apart from work on queries (`forward`, `backward`), so
// that the first block can enter a table of embeddings once and serve every tile from it.
//
// A folded block has one query per example. It never forms keys or values: W_K moves onto the
// query, and W_V comes after the weighted sum. b_K shifts all scores alike, so it drops out.
class Block {
 public:
  Block(Parameter& next, int context, float scale, float eps, bool folded)
      : folded_(folded), ln1_(next, eps), ln2_(next, eps), plain_(context, scale),
        folded_attention_(context, scale) {
    for (auto* heads : {query_, key_, value_}) {
      const Parameter weight = next.take(D_MODEL * D_ATTN), bias = next.take(D_ATTN);
      for (int h = 0; h < HEADS; h++)
        heads[h] = {weight.offset(h * D_MODEL * D_HEAD), bias.offset(h * D_HEAD)};
    }
    out_ = decltype(out_)(next);
    if (D_MLP) up_ = decltype(up_)(next), down_ = decltype(down_)(next);
  }

  void prepare(bool training) {
    for (int h = 0; h < HEADS; h++) key_[h].flip();
    if (!training) return;
    for (int h = 0; h < HEADS; h++) query_[h].flip(), value_[h].flip();
    out_.flip();
    if (D_MLP) up_.flip(), down_.flip();
  }

  void enter(Rows input, int n, bool training) {
    input_ = input, inputs_ = n;
    const Rows x = ln1_.forward(input, n);
    if (training) d_input_.zeros(n), d_normed_.zeros(n);
    if (folded_) return;
    for (int h = 0; h < HEADS; h++) {
      query_[h].forward(head(q_.rows(n), h), x, n);
      key_[h].forward(head(k_.rows(n), h), x, n);
      value_[h].forward(head(v_.rows(n), h), x, n);
    }
    if (training) dq_.zeros(n), dk_.zeros(n), dv_.zeros(n);
  }

  // The residual stream after this block, one row per query.
  Rows forward(const std::vector<Query>& queries) {
    const int n = queries.size();
    const Rows z = z_.rows(n), stream = stream_.rows(n);
    if (folded_) attend_folded(z, queries);
    else plain_.forward({z, D_HEAD}, heads_of(q_, k_, v_), queries);
    for (int i = 0; i < n; i++) std::copy_n(input_[queries[i].row], D_MODEL, stream[i]);
    out_.forward_onto(stream, z, n);
    if (!D_MLP) return stream;
    const Rows hidden = hidden_.rows(n), after = NORM ? stream : after_.rows(n);
    up_.forward(hidden, ln2_.forward(stream, n), n);
    relu(hidden.data, n * hidden.stride);
    // Without LayerNorm the backward pass still needs `stream` as the MLP saw it.
    if (!NORM) std::copy_n(stream.data, n * stream.stride, after.data);
    down_.forward_onto(after, hidden, n);
    return after;
  }

  // `d` is the gradient of what `forward` returned, and is overwritten.
  void backward(Rows d, const std::vector<Query>& queries) {
    const int n = queries.size();
    if (D_MLP) {
      const Rows d_hidden = d_hidden_.rows(n), d_normed = scratch_.rows(n);
      down_.learn(hidden_, d, n);
      down_.backward(d_hidden, d, n);
      relu_backward(d_hidden.data, hidden_[0], n * d_hidden.stride);
      up_.learn(ln2_.output(), d_hidden, n);
      up_.backward(d_normed, d_hidden, n);
      ln2_.backward(d, d_normed, n);
    }
    for (int i = 0; i < n; i++) add<D_MODEL>(d_input_[queries[i].row], d[i]);
    const Rows dz = dz_.rows(n);
    out_.learn(z_, d, n);
    out_.backward(dz, d, n);
    if (folded_) attend_folded_backward(dz, queries);
    else plain_.backward(heads_of(dq_, dk_, dv_), {dz, D_HEAD}, heads_of(q_, k_, v_), queries);
  }

  // The gradient of the rows given to `enter`.
  Rows leave() {
    const auto through = [&](Projection* heads, Rows d) {
      for (int h = 0; h < HEADS; h++) {
        heads[h].learn(ln1_.output(), head(d, h), inputs_);
        heads[h].backward(d_normed_, head(d, h), inputs_, d_normed_);
      }
    };
    if (!folded_) through(query_, dq_), through(key_, dk_), through(value_, dv_);
    ln1_.backward(d_input_, d_normed_, inputs_);
    return d_input_;
  }

 private:
  using Projection = Linear<D_MODEL, D_HEAD>;

  static Rows head(Rows rows, int h) { return rows.from_column(h * D_HEAD); }
  static Rows wide_head(Rows rows, int h) { return rows.from_column(h * D_MODEL); }
  static Operands heads_of(Rows q, Rows k, Rows v) { return {{q, D_HEAD}, {k, D_HEAD}, {v, D_HEAD}}; }
  static Operands shared(Rows q, Rows x) { return {{q, D_MODEL}, {x, 0}, {x, 0}}; }

  void attend_folded(Rows z, const std::vector<Query>& queries) {
    const int n = queries.size();
    const Rows x = ln1_.output(), asking = asking_.rows(n), q = q_.rows(n);
    const Rows probe = probe_.rows(n), mixed = mixed_.rows(n);
    for (int i = 0; i < n; i++) std::copy_n(x[queries[i].row], D_MODEL, asking[i]);
    for (int h = 0; h < HEADS; h++) {
      query_[h].forward(head(q, h), asking, n);
      key_[h].backward(wide_head(probe, h), head(q, h), n);
    }
    folded_attention_.forward({mixed, D_MODEL}, shared(probe, x), queries);
    for (int h = 0; h < HEADS; h++) value_[h].forward(head(z, h), wide_head(mixed, h), n);
  }

  void attend_folded_backward(Rows dz, const std::vector<Query>& queries) {
    const int n = queries.size();
    const Rows d_mixed = d_mixed_.rows(n), d_probe = d_probe_.zeros(n), dq = dq_.rows(n);
    const Rows d_asking = scratch_.zeros(n);
    for (int h = 0; h < HEADS; h++) {
      value_[h].learn(wide_head(mixed_, h), head(dz, h), n);
      value_[h].backward(wide_head(d_mixed, h), head(dz, h), n);
    }
    folded_attention_.backward(shared(d_probe, d_normed_), {d_mixed, D_MODEL},
                               shared(probe_, ln1_.output()), queries);
    for (int h = 0; h < HEADS; h++) {
      key_[h].learn_weight(wide_head(d_probe, h), head(q_, h), n);
      matmul<D_HEAD>(head(dq, h), {}, plain(wide_head(d_probe, h)), {key_[h].weight.value, D_HEAD},
                     n, D_MODEL);
      query_[h].learn(asking_, head(dq, h), n);
      query_[h].backward(d_asking, head(dq, h), n, d_asking);
    }
    for (int i = 0; i < n; i++) add<D_MODEL>(d_normed_[queries[i].row], d_asking[i]);
  }

  bool folded_;
  Norm ln1_;
  LayerNorm<D_MODEL, NORM && D_MLP> ln2_;
  Projection query_[HEADS], key_[HEADS], value_[HEADS];
  Linear<D_ATTN, D_MODEL> out_;
  Linear<D_MODEL, D_HIDDEN> up_;
  Linear<D_HIDDEN, D_MODEL> down_;
  Attention<HEADS, D_HEAD, false> plain_;
  Attention<HEADS, D_MODEL, true> folded_attention_;

  Rows input_;
  int inputs_ = 0;
  Stream stream_, after_, asking_, scratch_, d_input_, d_normed_;
  Matrix<D_ATTN> q_, k_, v_, z_, dq_, dk_, dv_, dz_;
  Matrix<HEADS * D_MODEL> probe_, mixed_, d_probe_, d_mixed_;
  Matrix<D_HIDDEN> hidden_, d_hidden_;
};
