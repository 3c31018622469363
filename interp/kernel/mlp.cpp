// Loss and gradients of a multilayer perceptron with FEATURES inputs and layers D_MLP wide.
#include "loss.h"
#include "neurons.h"
#include "team.h"

namespace {

class Network {
 public:
  Network(Layout& layout, Shape shape) : hidden_(shape.layers) {
    // The input needs no gradient, so the first layer needs no transposed weights.
    first_ = {layout.take(FEATURES, D_MLP), layout.take(1, D_MLP)};
    for (int l = 1; l < shape.layers; l++) middle_.push_back(Linear<D_MLP, D_MLP>::next(layout));
    last_ = decltype(last_)::next(layout);
  }

  double run_tile(const Call& call, const int64_t* examples, int n) {
    const Rows x = inputs_.rows(n), logits = logits_.rows(n);
    for (int i = 0; i < n; i++)
      std::copy_n(static_cast<const float*>(call.inputs) + examples[i] * FEATURES, FEATURES, x[i]);
    Rows hidden = hidden_[0].forward(first_, x, n);
    for (size_t l = 1; l < hidden_.size(); l++)
      hidden = hidden_[l].forward(middle_[l - 1], hidden, n);
    last_.forward(logits, hidden, n);
    const double loss = score(logits, call, examples, n);
    if (call.outputs) return loss;

    Rows d = hidden_.back().backward(last_, logits, n);
    for (int l = middle_.size() - 1; l >= 0; l--) d = hidden_[l].backward(middle_[l], d, n);
    first_.learn(x, d, n);
    return loss;
  }

 private:
  Linear<FEATURES, D_MLP> first_;
  std::vector<Linear<D_MLP, D_MLP>> middle_;
  Linear<D_MLP, OUTPUTS> last_;
  Matrix<FEATURES> inputs_;
  std::vector<Neurons> hidden_;
  Matrix<OUTPUTS> logits_;
};

struct Model : Team<Network> {
  using Team::Team;

  double run(const Call& call) {
    begin(call);
    const double loss = share(call, tiles(call, 1), [&](Network& network, int64_t first, int n) {
      return network.run_tile(call, call.chosen + first, n);
    });
    end(call);
    return loss;
  }
};

}  // namespace

#include "exports.h"
