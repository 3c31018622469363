// Loss and gradients of a transformer.
//
// A batch goes through in tiles that stay in cache, forward and straight back. Three savings leave
// the mathematics as it is: the first block projects each (token, position) once; examples with a
// common prefix share its rows under causal attention; the last block works only where it is scored.
#include "block.h"
#include "loss.h"
#include "plan.h"
#include "team.h"

namespace {

// The first block's input for a whole batch. The gradient of each of its rows is summed over tiles
// like a parameter's: that of its queries, keys and values, and then that of its stream.
struct Entrance {
  static constexpr int D_STREAM_AT = 3 * D_ATTN, WIDTH = D_STREAM_AT + STREAM;
  Table table;
  BlockInput input;
};

class Network {
 public:
  Network(Layout& layout, Shape shape)
      : layout_(layout), embedding_(layout, shape), blocks_(make_blocks(layout, shape)),
        final_norm_(layout, shape.eps), unembed_(decltype(unembed_)::next(layout)), plan_(shape) {}

  double run_tile(const Call& call, const int64_t* examples, int count, const Entrance* entrance) {
    plan_.make(call, examples, count, entrance ? &entrance->table : nullptr);
    const int n = plan_.answers.size();
    const Rows logits = logits_.rows(n);
    unembed_.forward(logits, final_norm_.forward(forward(call, entrance), n), n);
    const double loss = score(logits, call, plan_.answers.data(), n);
    if (call.outputs) return loss;
    const Rows d = d_stream_.rows(n);
    unembed_.learn(final_norm_.output(), logits, n);
    unembed_.backward(d, logits, n);
    final_norm_.backward(d, d, n);
    backward(call, d, entrance);
    return loss;
  }

  void enter(const Call& call, Entrance& entrance) {
    const std::vector<Place>& places = entrance.table.places;
    entrance.input = blocks_[0].enter(embedding_.forward(call, places), places.size(), false);
  }

  void leave(const Call& call, const Entrance& entrance) {
    const Rows sums = entrance_sums(), d = blocks_[0].leave(entrance.input, sums);
    for (int r = 0; r < entrance.input.count; r++) add<D_MODEL>(d[r], sums[r] + Entrance::D_STREAM_AT);
    embedding_.learn(call, entrance.table.places, d);
  }

 private:
  static std::vector<Block> make_blocks(Layout& layout, Shape shape) {
    std::vector<Block> blocks;
    for (int l = 0; l < shape.layers; l++) blocks.emplace_back(layout, shape.scale, shape.eps);
    return blocks;
  }

  Rows entrance_sums() const {
    return {layout_.arrays.sums + layout_.size, stride_for(Entrance::WIDTH)};
  }

  Rows forward(const Call& call, const Entrance* entrance) {
    const bool has_few_answers = 2 * call.scored <= call.length && 4 * call.scored <= HEAD;
    const int n = plan_.places.size(), last = blocks_.size() - 1;
    Rows stream = entrance ? Rows{} : embedding_.forward(call, plan_.places);
    inputs_.clear();
    for (int l = 0; l <= last; l++) {
      const bool folded = l == last && has_few_answers;
      inputs_.push_back(l == 0 && entrance ? entrance->input : blocks_[l].enter(stream, n, folded));
      stream = blocks_[l].forward(inputs_[l], plan_.queries(l));
    }
    return stream;
  }

  void backward(const Call& call, Rows d, const Entrance* entrance) {
    for (int l = blocks_.size() - 1; l >= 0; l--) {
      const Queries& queries = plan_.queries(l);
      const Rows d_read = blocks_[l].backward(inputs_[l], d, queries);
      const bool is_entrance = l == 0 && entrance;
      const Rows d_input =
          is_entrance ? d_entrance_.zeros(inputs_[l].count) : blocks_[l].leave(inputs_[l], d_read);
      scatter<D_MODEL>(d_input, d, queries.rows.data(), queries.size());
      d = d_input;
      const Rows sums = is_entrance ? entrance_sums() : Rows{};
      for (int r = 0; is_entrance && r < inputs_[l].count; r++)
        add<3 * D_ATTN>(sums[r], d_read[r]), add<D_MODEL>(sums[r] + Entrance::D_STREAM_AT, d[r]);
    }
    if (!entrance) embedding_.learn(call, plan_.places, d);
  }

  // Members with weights are declared, and so built, in the order of the flat buffer.
  const Layout& layout_;
  Embedding embedding_;
  std::vector<Block> blocks_;
  StreamNorm final_norm_;
  Linear<D_MODEL, OUTPUTS> unembed_;

  Plan plan_;
  std::vector<BlockInput> inputs_;
  Stream d_stream_, d_entrance_;
  Matrix<OUTPUTS> logits_;
};

class Model {
 public:
  Model(float* weights, float* gradient, Shape shape)
      : shape_(shape), team_(weights, gradient, shape) {}

  double run(const Call& call) {
    put_in_order(call);
    // With a table, a lone block has rows for its answers only.
    int tiles = tile_count(call.count, shape_.layers > 1 ? call.length : call.scored, team_.parameters());
    // A table must save half the rows, and every tile has to pass over all of it.
    const size_t places = call.count * call.length, most = std::min(places / 2, 2 * places / tiles);
    const Entrance* entrance = TOKENS && entrance_.table.collect(call, shape_, most) ? &entrance_ : nullptr;
    if (!entrance) tiles = tile_count(call.count, call.length, team_.parameters());

    team_.begin(call, entrance ? entrance->table.places.size() * stride_for(Entrance::WIDTH) : 0);
    if (entrance) team_.leader().enter(call, entrance_);
    const double loss = team_.share(call, tiles, [&](Network& network, int64_t first, int count) {
      return network.run_tile(call, &order_[first], count, entrance);
    });
    if (entrance && !call.outputs) team_.leader().leave(call, entrance_);
    team_.end(call);
    return loss;
  }

 private:
  // Examples that begin alike become neighbours. They are sorted by as many tokens as fit a number.
  void put_in_order(const Call& call) {
    order_.assign(call.chosen, call.chosen + call.count);
    if (!shares_prefixes(shape_) || shape_.layers == 1) return;
    const int bits = 64 - __builtin_clzll(shape_.vocabulary);
    beginnings_.clear();
    for (int64_t example : order_) {
      uint64_t beginning = 0;
      for (int t = 0; t < std::min<int>(call.length, 64 / bits); t++)
        beginning = beginning << bits | token_at(call, {example, t});
      beginnings_.push_back({beginning, example});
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
