// Loss and gradients of a transformer that is read at its last position.
//
// A batch goes through in tiles that stay in cache, forward and straight back. Three savings leave
// the mathematics as it is: the first block projects each (token, position) once; examples with a
// common prefix share its rows under causal attention; the last block answers one query each.
#include "block.h"
#include "loss.h"

namespace {

constexpr bool TOKENS = D_INPUT == 0;
constexpr int TILE_ROWS = 192;

// Mirrored by `_Shape` in cpu_engine.py.
struct Shape {
  int64_t layers, context, vocabulary, causal;
  double scale, eps;
};

class Model {
 public:
  Model(Parameter next, Shape shape)
      : shape_(shape), context_(shape.context), first_(next),
        embedding_(next.take((TOKENS ? shape.vocabulary : D_INPUT) * D_MODEL)),
        position_(next.take(context_ * D_MODEL)), blocks_(make_blocks(next)),
        final_norm_(next, shape.eps), unembed_(next), size_(next.value - first_.value) {}

  double run(const Call& call) {
    const bool training = !call.outputs;
    if (training) std::fill_n(first_.gradient, size_, 0.0f), unembed_.flip();
    for (Block& block : blocks_) block.prepare(training);
    order_.assign(call.chosen, call.chosen + call.count);
    if (TOKENS) enter_table(call, training);

    const int rows_each = TOKENS && blocks_.size() == 1 ? 1 : context_;
    const int tile = std::max(TILE_ROWS / rows_each, 24);
    double loss = 0;
    for (int first = 0; first < call.count; first += tile)
      loss += run_tile(call, &order_[first], std::min<int>(tile, call.count - first), training);
    if (TOKENS && training) leave_table();
    return loss;
  }

 private:
  std::vector<Block> make_blocks(Parameter& next) {
    std::vector<Block> blocks;
    for (int l = 0; l < shape_.layers; l++) {
      const bool folded = l == shape_.layers - 1 && !(TOKENS && l == 0);
      blocks.emplace_back(next, context_, shape_.scale, shape_.eps, folded);
    }
    return blocks;
  }

  const int64_t* tokens(const Call& call, int64_t example) const {
    return static_cast<const int64_t*>(call.inputs) + example * context_;
  }
  bool shares_prefixes() const { return TOKENS && shape_.causal && blocks_.size() > 1; }

  void enter_table(const Call& call, bool training) {
    if (shares_prefixes())
      std::stable_sort(order_.begin(), order_.end(), [&](int64_t a, int64_t b) {
        const int64_t *x = tokens(call, a), *y = tokens(call, b);
        return std::lexicographical_compare(x, x + context_, y, y + context_);
      });
    slot_.assign(shape_.vocabulary * context_, -1);
    entries_.clear();
    for (int64_t e : order_)
      for (int t = 0; t < context_; t++) {
        const int entry = tokens(call, e)[t] * context_ + t;
        if (slot_[entry] < 0) slot_[entry] = entries_.size(), entries_.push_back(entry);
      }
    const int n = entries_.size();
    const Rows table = embedded_.rows(n);
    for (int r = 0; r < n; r++) {
      std::copy_n(embedding_.value + entries_[r] / context_ * D_MODEL, D_MODEL, table[r]);
      add<D_MODEL>(table[r], position_.value + entries_[r] % context_ * D_MODEL);
    }
    blocks_[0].enter(table, n, training);
  }

  void leave_table() {
    const Rows d = blocks_[0].leave();
    for (size_t r = 0; r < entries_.size(); r++) {
      add<D_MODEL>(embedding_.gradient + entries_[r] / context_ * D_MODEL, d[r]);
      add<D_MODEL>(position_.gradient + entries_[r] % context_ * D_MODEL, d[r]);
    }
  }

  void enter_vectors(const Call& call, const int64_t* examples, int n, bool training) {
    const Rows x = vectors_.rows(n * context_), embedded = embedded_.rows(n * context_);
    const float* all = static_cast<const float*>(call.inputs);
    for (int r = 0; r < n * context_; r++) {
      const int t = r % context_;
      std::copy_n(all + (examples[r / context_] * context_ + t) * D_INPUT, D_INPUT, x[r]);
      std::copy_n(position_.value + t * D_MODEL, D_MODEL, embedded[r]);
    }
    matmul<D_MODEL>(embedded, embedded, plain(x), {embedding_.value, D_MODEL}, n * context_, D_INPUT);
    blocks_[0].enter(embedded, n * context_, training);
  }

  void leave_vectors(int n) {
    const Rows d = blocks_[0].leave(), dw{embedding_.gradient, D_MODEL};
    matmul<D_MODEL>(dw, dw, transposed(vectors_), d, D_INPUT, n * context_);
    for (int r = 0; r < n * context_; r++)
      add<D_MODEL>(position_.gradient + r % context_ * D_MODEL, d[r]);
  }

  // Decide which rows a tile needs, and list each block's queries.
  void plan(const Call& call, const int64_t* examples, int n) {
    source_.resize(n * context_), row_.resize(n * context_);
    first_queries_.clear(), middle_queries_.clear(), last_queries_.clear();
    const bool deep = blocks_.size() > 1;
    for (int b = 0; b < n; b++) {
      int *source = &source_[b * context_], *row = &row_[b * context_];
      bool same = b > 0 && shares_prefixes();
      for (int t = 0; t < context_; t++) {
        source[t] = TOKENS ? slot_[tokens(call, examples[b])[t] * context_ + t] : b * context_ + t;
        if (!deep) continue;
        same = same && source[t] == source[t - context_];
        row[t] = same ? row[t - context_] : first_queries_.size();
        if (same) continue;
        const int visible = shape_.causal ? t + 1 : context_;
        first_queries_.push_back({source[t], source, visible});
        middle_queries_.push_back({row[t], row, visible});
      }
      const int* keys = deep ? row : source;
      last_queries_.push_back({keys[context_ - 1], keys, context_});
    }
  }

  const std::vector<Query>& queries(int layer) const {
    return layer == shape_.layers - 1 ? last_queries_ : layer ? middle_queries_ : first_queries_;
  }

  double run_tile(const Call& call, const int64_t* examples, int n, bool training) {
    plan(call, examples, n);
    if (!TOKENS) enter_vectors(call, examples, n, training);
    Rows stream = blocks_[0].forward(queries(0));
    for (int l = 1; l < shape_.layers; l++) {
      blocks_[l].enter(stream, first_queries_.size(), training);
      stream = blocks_[l].forward(queries(l));
    }
    const Rows logits = logits_.rows(n);
    unembed_.forward(logits, final_norm_.forward(stream, n), n);
    const double loss = score<OUTPUTS>(logits, call, examples, n);
    if (!training) return loss;

    Rows d = d_stream_.zeros(n);
    unembed_.learn(final_norm_.output(), logits, n);
    unembed_.backward(d_normed_.rows(n), logits, n);
    final_norm_.backward(d, d_normed_, n);
    for (int l = shape_.layers - 1; l >= 0; l--) {
      blocks_[l].backward(d, queries(l));
      if (l) d = blocks_[l].leave();
    }
    if (!TOKENS) leave_vectors(n);
    return loss;
  }

  // Members with weights are declared, and so built, in the order of the flat buffer.
  Shape shape_;
  int context_;
  Parameter first_, embedding_, position_;
  std::vector<Block> blocks_;
  Norm final_norm_;
  Linear<D_MODEL, OUTPUTS> unembed_;
  size_t size_;

  std::vector<int64_t> order_;
  std::vector<int> slot_, entries_, source_, row_;
  std::vector<Query> first_queries_, middle_queries_, last_queries_;
  Stream embedded_, d_stream_, d_normed_;
  Matrix<std::max(D_INPUT, 1)> vectors_;
  Matrix<OUTPUTS> logits_;
};

}  // namespace

#include "exports.h"
