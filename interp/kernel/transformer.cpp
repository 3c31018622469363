// The loss and gradients of a transformer.
//
// A batch is split into tiles that fit in cache, and each tile runs forward and then straight back.
// Four savings leave the mathematics unchanged. The first block projects each (token, position)
// pair once, and may do the same for its MLP's inputs. With causal attention, examples that share a
// prefix share its rows. The last block runs only at the scored positions.
#include "block.h"
#include "loss.h"
#include "plan.h"
#include "team.h"

namespace {

// The first block's input for a whole batch, with one row for each distinct (token, position) pair.
// Its gradient is summed over the tiles like a parameter's.
struct Entrance {
  Table table;
  Sources sources;
  BlockInput input;
};

class Network {
 public:
  Network(Layout& layout, Shape shape)
      : layout_(layout), embedding_(layout, shape), blocks_(make_blocks(layout, shape)),
        final_norm_(layout, shape.eps), unembed_(decltype(unembed_)::next(layout)), shape_(shape),
        plan_(shape) {}

  double run_tile(const Call& call, const int64_t* examples, int count, const Entrance* entrance) {
    plan_.make(call, examples, count, entrance ? &entrance->table : nullptr);
    const int n = plan_.answers.size();
    const Rows logits = logits_.rows(n);
    unembed_.forward(logits, final_norm_.forward(forward(call, entrance), n), n);
    const double loss = score(logits, call, plan_.answers.data(), n);
    if (call.outputs) return loss;
    const Rows d = unembed_.learn_and_backward(d_last_.rows(n), final_norm_.output(), logits, n);
    final_norm_.backward(d, d, n, false);
    backward(call, d, entrance);
    return loss;
  }

  void enter(const Call& call, Entrance& entrance) {
    const Rows embedded = embedding_.forward(call, entrance.table.places);
    BlockInput& input = entrance.input;
    input = blocks_[0].enter(embedded, entrance.table.places, input.way, input.sources);
  }

  void leave(const Call& call, const Entrance& entrance) {
    const Rows d = blocks_[0].leave(entrance.input.gradient_in(entrance_sums()));
    embedding_.learn(call, entrance.table.places, d);
  }

 private:
  static std::vector<Block> make_blocks(Layout& layout, Shape shape) {
    std::vector<Block> blocks;
    for (int l = 0; l < shape.layers; l++) blocks.emplace_back(layout, shape);
    return blocks;
  }

  float* entrance_sums() const { return layout_.arrays.sums + layout_.size; }

  Rows forward(const Call& call, const Entrance* entrance) {
    Rows stream = entrance ? Rows{} : embedding_.forward(call, plan_.places);
    inputs_.clear();
    for (int l = 0; l < shape_.layers; l++) {
      Block& block = blocks_[l];
      if (l == 0 && entrance) inputs_.push_back(entrance->input);
      else inputs_.push_back(block.enter(stream, plan_.places, way_for(call, l)));
      block.held.prepare(call, shape_, TOKENS, l, plan_.places_of_queries(l));
      stream = block.forward(inputs_[l], plan_.queries(l));
    }
    return stream;
  }

  Way way_for(const Call& call, int layer) const {
    const bool has_few_answers = 2 * call.scored <= call.length && 4 * call.scored <= HEAD;
    // `few_queries` needs patterns that sum to one, and a clamp's given pattern may not.
    const bool is_given = call.has_clamp(
        [&](const Clamp& one) { return one.layer == layer && one.kind == Clamp::PATTERN; });
    const bool is_last = layer == shape_.layers - 1;
    return is_last && has_few_answers && !is_given ? Way::few_queries : Way::plain;
  }

  void backward(const Call& call, Rows d, const Entrance* entrance) {
    for (int l = blocks_.size() - 1; l >= (entrance ? 1 : 0); l--) {
      const Rows zeros = d_inputs_[l % 2].zero_rows(inputs_[l].count, inputs_[l].width());
      const BlockInput d_input = inputs_[l].gradient_in(zeros.data);
      blocks_[l].backward(d_input, d, inputs_[l], plan_.queries(l));
      d = blocks_[l].leave(d_input);
    }
    if (!entrance) return embedding_.learn(call, plan_.places, d);
    const BlockInput& input = entrance->input;
    // A tile may add to the sums only once, so it first accumulates its part separately.
    float* of_this_tile = d_entrance_.reserve(input.size());
    blocks_[0].backward(input.gradient_in(of_this_tile), d, input, plan_.queries(0));
    add_and_clear(entrance_sums(), of_this_tile, input.size());
  }

  // Members with weights are declared, and so built, in the order of the flat buffer.
  const Layout& layout_;
  Embedding embedding_;
  std::vector<Block> blocks_;
  StreamNorm final_norm_;
  Linear<D_MODEL, OUTPUTS> unembed_;

  Shape shape_;
  Plan plan_;
  std::vector<BlockInput> inputs_;
  Floats d_inputs_[2], d_entrance_;
  Matrix<D_MODEL> d_last_;
  Matrix<OUTPUTS> logits_;
};

class Model {
 public:
  Model(float* weights, float* gradient, Shape shape)
      : shape_(shape), team_(weights, gradient, shape) {}

  double run(const Call& call) {
    put_in_order(call);
    const Entrance* entrance = choose_entrance(call);
    team_.begin(call, entrance ? entrance->input.size() : 0);
    if (entrance) team_.leader().enter(call, entrance_);
    const auto run_tile = [&](Network& network, int64_t first, int count) {
      return network.run_tile(call, &order_[first], count, entrance);
    };
    const double loss = team_.share(call, team_.tiles(call, rows_each(call, entrance)), run_tile);
    if (entrance && !call.outputs) team_.leader().leave(call, entrance_);
    team_.end(call);
    return loss;
  }

 private:
  // Returns the rows per example. With a table, a one-block model needs rows only for its answers.
  int rows_each(const Call& call, bool has_table) const {
    return has_table && shape_.layers == 1 ? call.scored : call.length;
  }

  // Returns the batch's table of embeddings, or null if one wouldn't pay. It must save half of the
  // rows, and be short, since every tile passes over all of it.
  const Entrance* choose_entrance(const Call& call) {
    const size_t places = call.count * call.length;
    const size_t tiles = team_.tiles(call, rows_each(call, true));
    if (!TOKENS || !entrance_.table.collect(call, shape_, std::min(places / 2, 2 * places / tiles)))
      return nullptr;
    entrance_.input = {Way::few_rows, static_cast<int>(entrance_.table.places.size())};
    // `few_rows` saves each query its product with W_O, but has wider values and a larger table.
    const size_t rows_in_tile = call.count * rows_each(call, true) / tiles;
    const size_t spared = rows_in_tile * D_ATTN * STREAM;
    const bool is_clamped = call.has_clamp([](const Clamp& one) { return one.layer == 0; });
    if (is_clamped || 2 * call.length > HEAD || 32 * entrance_.input.size() > spared)
      entrance_.input.way = Way::plain;
    else choose_sources(call, rows_in_tile, tiles);
    return &entrance_;
  }

  // Uses few_tokens.h where it pays. A query must have far fewer terms than the stream is wide, and
  // each source must serve several rows. In training those must be rows of one tile, since every
  // tile has its own gradient for each source.
  //
  // With learned positions it is used only to predict, so that a seed of the default model trains
  // to the same bits in every release.
  void choose_sources(const Call& call, size_t rows_in_tile, size_t tiles) {
    const bool has_few_terms = 2 * (1 + HEADS * call.length) <= D_MODEL;
    if (!HAS_SOURCES || shape_.version < 3 || !has_few_terms || !(ROTARY || call.outputs)) return;
    Sources& sources = entrance_.sources;
    sources.collect(call, entrance_.table.places);
    const size_t most = call.outputs ? rows_in_tile * tiles / 8 : rows_in_tile / 2;
    if (static_cast<size_t>(sources.size()) <= most) entrance_.input.sources = &sources;
  }

  // Sorts the examples so that those with a common prefix are neighbours. The sort key holds as
  // many of the first tokens as fit in 64 bits.
  void put_in_order(const Call& call) {
    order_.assign(call.chosen, call.chosen + call.count);
    if (!shares_prefixes(call, shape_) || shape_.layers == 1) return;
    const int bits = 64 - __builtin_clzll(shape_.vocabulary);
    beginnings_.clear();
    for (int64_t example : order_) {
      uint64_t beginning = 0;
      for (int t = 0; t < std::min<int>(call.length, 64 / bits); t++)
        beginning = beginning << bits | token_at(call, {example, t});
      beginnings_.push_back({beginning, example});
      __builtin_prefetch(call.positions + example * call.scored);
    }
    std::sort(beginnings_.begin(), beginnings_.end());
    for (int64_t i = 0; i < call.count; i++) order_[i] = beginnings_[i].second;
  }

  Shape shape_;
  Team<Network> team_;
  Entrance entrance_;
  std::vector<int64_t> order_;
  std::vector<std::pair<uint64_t, int64_t>> beginnings_;
};

}  // namespace

#include "exports.h"
