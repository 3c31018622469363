// A block's attention heads. The compiler's command line defines D_MODEL, HEADS, KV_HEADS and
// D_HEAD.
//
// Three classes compute the same attention with the products in different orders. Which is cheapest
// depends on how many queries attend to how many rows. Each has the same four methods:
//
//   offer           precomputes `width(n)` numbers from each of n normalised rows at `places`
//   forward         adds the heads' output to the queries' residual `stream`
//   backward        adds to `d_offered`, given the gradient `d` of that stream
//   offer_backward  returns the gradient of the rows that `offer` was given
#pragma once

#include "attention.h"
#include "linear.h"
#include "rotary.h"

// The padded widths of one head's vector, of a row of the stream, and of all heads' vectors.
constexpr int HEAD = padded(D_HEAD), STREAM = padded(D_MODEL), D_ATTN = HEADS * HEAD;

// The column offsets of the queries, keys and values, which one product computes side by side.
constexpr int Q = 0, K = D_ATTN, V = 2 * D_ATTN;

inline Rows narrow(Rows rows, int h, int first = 0) { return rows.from(0, first + h * HEAD); }
inline Rows wide(Rows rows, int h) { return rows.from(0, h * STREAM); }

// Heads that share keys and values each have a copy of their weights. A tile could otherwise add to
// one gradient several times, which team.h forbids.
struct HeadWeights {
  Linear<D_MODEL, 3 * D_ATTN> project;
  Linear<D_ATTN, D_MODEL> out;
  Rotation rotation;

  explicit HeadWeights(Layout& layout, Rotation rotation = Rotation())
      : project(decltype(project)::unfilled(layout)), out(decltype(out)::unfilled(layout)),
        rotation(rotation) {
    for (int part : {Q, K, V}) {
      const auto fill = [&](int h, Parameter place, int rows) {
        if (part == Q || h % (HEADS / KV_HEADS) == 0) layout.fill(place, rows, D_HEAD);
        else layout.fill_again(place);
      };
      for (int h = 0; h < HEADS; h++) fill(h, into(part, h).weight, D_MODEL);
      for (int h = 0; h < HEADS; h++) fill(h, into(part, h).bias, 1);
    }
    for (int h = 0; h < HEADS; h++) layout.fill(out_of(h).weight, D_HEAD, D_MODEL);
    layout.fill(out.bias, 1, D_MODEL);
  }
  Linear<D_MODEL, HEAD> into(int part, int h) const {
    return project.columns<HEAD>(part + h * HEAD);
  }
  Linear<HEAD, D_MODEL> out_of(int h) const { return {out.weight.from(h * HEAD, 0), out.bias}; }

  // With rotary positions, rotates the first `count` head vectors in each of n rows at `places`.
  template <Rotation::Direction DIRECTION>
  void rotate(Rows rows, int count, int n, const Place* places) const {
    for (int r = 0; ROTARY && r < n; r++)
      rotation.apply<DIRECTION>(rows[r], count, HEAD, places[r].position);
  }
};

// Ordinary attention, in which `offer` computes every row's queries, keys and values.
class Plain {
 public:
  Plain(const HeadWeights& weights, float scale) : w_(weights), attention_(scale) {}

  static int width(int) { return 3 * D_ATTN; }

  Rows offer(Rows x, int n, const Place* places) {
    places_ = places;
    w_.project.forward(projected_.rows(n), x, n);
    w_.rotate<Rotation::FORWARD>(projected_, 2 * HEADS, n, places);
    return projected_;
  }
  void forward(Rows stream, Rows offered, int, const Queries& queries, const HeldHeads& held) {
    const int n = queries.size();
    gather<D_ATTN>(q_.rows(n), offered, queries.rows.data(), n);
    attention_.forward(z_.rows(n), operands(offered), queries, held);
    held.hold_outputs(z_, n);
    w_.out.forward(stream, z_, n, onto(stream));
  }
  void backward(Rows d_offered, Rows d, Rows offered, int, const Queries& queries,
                const HeldHeads& held) {
    const Rows dz = z_, dq = q_;
    w_.out.learn_and_backward(dz, z_, d, queries.size());
    held.cut_outputs(dz, queries.size());
    attention_.backward(operands(d_offered), dz, operands(offered), queries, held);
    scatter<D_ATTN>(d_offered, dq, queries.rows.data(), queries.size());
  }
  Rows offer_backward(Rows d_offered, Rows x, int n) {
    w_.rotate<Rotation::BACKWARD>(d_offered, 2 * HEADS, n, places_);
    return w_.project.learn_and_backward(dx_.rows(n), x, d_offered, n);
  }

 private:
  Operands operands(Rows offered) {
    return {{q_, HEAD}, {offered.from(0, K), HEAD}, {offered.from(0, V), HEAD}};
  }

  HeadWeights w_;
  Attention<HEADS, HEAD> attention_;
  Matrix<3 * D_ATTN> projected_;
  Matrix<D_ATTN> q_, z_;
  Matrix<D_MODEL> dx_;
  const Place* places_ = nullptr;
};

// Attention for few queries, in which `offer` computes nothing. W_K is applied to the query instead
// of the keys, and W_V after the weighted sum. b_K shifts all of a query's scores equally, so it
// drops out.
//
// A rotation comes between W_K and the query. So with rotary positions W_K stays where it is, and
// `offer` puts each row's keys beside the row.
class FewQueries {
 public:
  FewQueries(const HeadWeights& weights, float scale) : w_(weights), attention_(scale) {}

  static int width(int) { return OFFERED; }

  Rows offer(Rows x, int n, const Place* places) {
    if (!ROTARY) return x;
    places_ = places;
    const Rows offered = offered_.rows(n), keys = offered.from(0, STREAM);
    for (int r = 0; r < n; r++) copy<D_MODEL>(offered[r], x[r]);
    w_.project.columns<D_ATTN>(K).forward(keys, x, n);
    w_.rotate<Rotation::FORWARD>(keys, HEADS, n, places);
    return offered;
  }
  void forward(Rows stream, Rows offered, int, const Queries& queries, const HeldHeads& held) {
    w_.out.forward(stream, read(offered, queries, held), queries.size(), onto(stream));
  }
  Rows read(Rows offered, const Queries& queries, const HeldHeads& held) {
    const int n = queries.size();
    const Rows q = q_.rows(n), mixed = mixed_.rows(n), z = z_.rows(n);
    gather<D_MODEL>(asking_.rows(n), offered, queries.rows.data(), n);
    w_.project.columns<D_ATTN>(Q).forward(q, asking_, n);
    if (ROTARY) {
      asking_places_.clear();
      for (int row : queries.rows) asking_places_.push_back(places_[row]);
      w_.rotate<Rotation::FORWARD>(q, HEADS, n, asking_places_.data());
    } else {
      const Rows probe = probe_.rows(n);
      for (int h = 0; h < HEADS; h++) w_.into(K, h).backward(wide(probe, h), narrow(q, h), n);
    }
    attention_.forward(mixed, operands(offered), queries, held);
    for (int h = 0; h < HEADS; h++) w_.into(V, h).forward(narrow(z, h), wide(mixed, h), n);
    held.hold_outputs(z, n);
    return z;
  }
  void backward(Rows d_offered, Rows d, Rows offered, int, const Queries& queries,
                const HeldHeads& held) {
    const int n = queries.size();
    const Rows dz = z_, d_mixed = mixed_, d_probe = probe_, dq = q_, d_asking = asking_;
    w_.out.learn_and_backward(dz, z_, d, n);
    held.cut_outputs(dz, n);
    for (int h = 0; h < HEADS; h++)
      w_.into(V, h).learn_and_backward(wide(d_mixed, h), wide(mixed_, h), narrow(dz, h), n);
    attention_.backward(operands(d_offered), d_mixed, operands(offered), queries, held);
    if (ROTARY) {
      w_.rotate<Rotation::BACKWARD>(dq, HEADS, n, asking_places_.data());
    } else {
      for (int h = 0; h < HEADS; h++) {
        w_.into(K, h).learn_weight(wide(d_probe, h), narrow(q_, h), n);
        w_.into(K, h).multiply(narrow(dq, h), wide(d_probe, h), n);
      }
    }
    w_.project.columns<D_ATTN>(Q).learn_and_backward(d_asking, asking_, dq, n);
    scatter<D_MODEL>(d_offered, d_asking, queries.rows.data(), n);
  }
  Rows offer_backward(Rows d_offered, Rows x, int n) {
    if (!ROTARY) return d_offered;
    const Rows dx = d_offered, d_keys = d_offered.from(0, STREAM);
    w_.rotate<Rotation::BACKWARD>(d_keys, HEADS, n, places_);
    return w_.project.columns<D_ATTN>(K).learn_and_backward(dx, x, d_keys, n, onto(dx));
  }

 private:
  static constexpr int OFFERED = STREAM + (ROTARY ? D_ATTN : 0);

  Operands operands(Rows offered) {
    if (ROTARY) return {{q_, HEAD}, {offered.from(0, STREAM), HEAD}, {offered, 0}};
    return {{probe_, STREAM}, {offered, 0}, {offered, 0}};
  }

  HeadWeights w_;
  Attention<HEADS, ROTARY ? HEAD : STREAM, STREAM> attention_;
  Matrix<OFFERED> offered_;
  Matrix<D_MODEL> asking_;
  Matrix<D_ATTN> q_, z_;
  Matrix<HEADS * STREAM> probe_, mixed_;
  const Place* places_ = nullptr;
  std::vector<Place> asking_places_;
};

// Attention for many queries over few distinct rows. `offer` computes each row's values times W_O,
// and its score against every other row. A query only has to look those up. It takes no clamps.
class FewRows {
 public:
  FewRows(const HeadWeights& weights, float scale) : w_(weights), patterns_(scale) {}

  static int width(int n) { return HEADS * (STREAM + padded(n)); }

  Rows offer(Rows x, int n, const Place* places) {
    places_ = places;
    const Rows projected = projected_.rows(n), offered = offered_.rows(n, width(n));
    const Rows keys = flipped_keys_.rows(D_ATTN, padded(n));
    w_.project.forward(projected, x, n);
    w_.rotate<Rotation::FORWARD>(projected, 2 * HEADS, n, places);
    transpose(keys, projected.from(0, K), padded(n), D_ATTN);
    for (int h = 0; h < HEADS; h++) {
      // A pattern sums to one, so the first head's values can carry b_O.
      if (h == 0) w_.out_of(h).forward(wide(offered, h), narrow(projected, h, V), n);
      else w_.out_of(h).multiply(wide(offered, h), narrow(projected, h, V), n);
      for (int first = 0; first < n; first += LANES)
        matmul<LANES>(scores(offered, h, n).from(0, first), plain(narrow(projected, h, Q)),
                      keys.from(h * HEAD, first), n, HEAD);
    }
    return offered;
  }
  void forward(Rows stream, Rows offered, int n, const Queries& queries, const HeldHeads&) {
    patterns_.forward(
        queries,
        [&](const Group& g, int h, Rows table) {
          match(g, queries, table, scores(offered, h, n), [](float& to, float from) { to = from; });
        },
        [&](const Group& g, int h, Rows pattern) {
          products_.mix(g, stream, pattern, wide(offered, h), true);
        });
  }
  void backward(Rows d_offered, Rows d, Rows offered, int n, const Queries& queries,
                const HeldHeads&) {
    backward_with(d_offered, d, offered, n, queries, [](const Group&, int, Rows) {});
  }
  // If the caller also used the patterns, `add_slopes(group, head, table)` must add that part of
  // their gradient to `table`.
  template <class AddSlopes>
  void backward_with(Rows d_offered, Rows d, Rows offered, int n, const Queries& queries,
                     AddSlopes add_slopes) {
    patterns_.backward(
        queries,
        [&](const Group& g, int h, Rows slopes, Rows pattern) {
          products_.dots(g, slopes, d, wide(offered, h));
          add_slopes(g, h, slopes);
          products_.spread(g, wide(d_offered, h), pattern, d);
        },
        [&](const Group& g, int h, Rows slopes) {
          const auto add_to = [](float slope, float& total) { total += slope; };
          match(g, queries, slopes, scores(d_offered, h, n), add_to);
        });
  }
  Rows pattern(const Group& group, int h) { return patterns_.pattern(group, h); }
  Rows offer_backward(Rows d_offered, Rows x, int n) {
    const Rows projected = projected_, d = d_projected_.rows(n);
    w_.out.learn_bias(d_offered, n);
    for (int h = 0; h < HEADS; h++) {
      const Rows d_scores = scores(d_offered, h, n);
      matmul<HEAD>(narrow(d, h, Q), plain(d_scores), narrow(projected, h, K), n, n);
      matmul<HEAD>(narrow(d, h, K), transposed(d_scores), narrow(projected, h, Q), n, n);
      w_.out_of(h).learn_weight(narrow(projected, h, V), wide(d_offered, h), n);
      w_.out_of(h).backward(narrow(d, h, V), wide(d_offered, h), n);
    }
    w_.rotate<Rotation::BACKWARD>(d, 2 * HEADS, n, places_);
    return w_.project.learn_and_backward(dx_.rows(n), x, d, n);
  }

 private:
  static Rows scores(Rows offered, int h, int n) {
    return offered.from(0, HEADS * STREAM + h * padded(n));
  }
  // Calls `body` with each entry of a group's table, and the entry of `by_rows` for the same query
  // and key.
  template <class Body>
  static void match(Group group, const Queries& queries, Rows table, Rows by_rows, Body body) {
    for (int i = 0; i < group.size; i++) {
      float* of_query = by_rows[queries.rows[group.first + i]];
      for (int s = 0; s < group.slots; s++) body(table[s][i], of_query[group.key(s, i)]);
    }
  }

  HeadWeights w_;
  Patterns<HEADS> patterns_;
  GroupProducts<STREAM> products_;
  Floats offered_, flipped_keys_;
  Matrix<3 * D_ATTN> projected_, d_projected_;
  Matrix<D_MODEL> dx_;
  const Place* places_ = nullptr;
};
