// A block's MLP, in its plain and its gated form. The compiler's command line defines GATED.
//
// Both classes have the same two methods:
//
//   forward   writes `stream` plus the MLP's output for the normalised rows `x` to `after`
//   backward  writes the gradient of `x` to `dx`, which may alias `x`, given that of the output
//
// `forward_from_inputs` and `backward_to_inputs` skip the first layer, `up`. Their caller writes
// that layer's result to `inputs`, as few_tokens.h does.
#pragma once

#include <type_traits>

#include "neurons.h"

class PlainMlp {
 public:
  static constexpr int INPUTS = D_HIDDEN;

  PlainMlp() = default;
  explicit PlainMlp(Layout& layout)
      : up_(decltype(up_)::next(layout)), down_(decltype(down_)::next(layout)) {}

  void forward(Rows after, Rows stream, Rows x, int n) {
    down_.forward(after, neurons_.forward(up_, x, n), n, onto(stream));
  }
  Rows backward(Rows dx, Rows x, Rows d, int n) {
    return up_.learn_and_backward(dx, x, backward_to_inputs(d, n), n);
  }

  const Linear<D_MODEL, INPUTS>& up() const { return up_; }
  Rows inputs(int n) { return neurons_.inputs(n); }
  void forward_from_inputs(Rows after, Rows stream, int n) {
    down_.forward(after, neurons_.activate(n), n, onto(stream));
  }
  Rows backward_to_inputs(Rows d, int n) { return neurons_.backward(down_, d, n); }

 private:
  Linear<D_MODEL, D_HIDDEN> up_;
  Linear<D_HIDDEN, D_MODEL> down_;
  Neurons neurons_;
};

// Each neuron is activation(x W_gate) times x W_in. As in TransformerLens, b_in is added last.
class GatedMlp {
  // One product computes the linear terms and, from this column on, the gates' inputs.
  static constexpr int GATE = padded(D_HIDDEN);

 public:
  static constexpr int INPUTS = 2 * GATE;

  GatedMlp() = default;
  explicit GatedMlp(Layout& layout)
      : up_(decltype(up_)::unfilled(layout)), down_(decltype(down_)::unfilled(layout)) {
    layout.fill(up_.weight, D_MODEL, D_HIDDEN), layout.fill(up_.bias, 1, D_HIDDEN);
    layout.fill(down_.weight, D_HIDDEN, D_MODEL), layout.fill(down_.bias, 1, D_MODEL);
    layout.fill(up_.weight.from(0, GATE), D_MODEL, D_HIDDEN);
  }

  void forward(Rows after, Rows stream, Rows x, int n) {
    up_.multiply(inputs(n), x, n), forward_from_inputs(after, stream, n);
  }
  Rows backward(Rows dx, Rows x, Rows d, int n) {
    const Rows d_inputs = backward_to_inputs(d, n);
    up_.learn_weight(x, d_inputs, n), up_.backward(dx, d_inputs, n);
    return dx;
  }

  const Linear<D_MODEL, INPUTS>& up() const { return up_; }
  Rows inputs(int n) { return both_.rows(n); }
  void forward_from_inputs(Rows after, Rows stream, int n) {
    const Rows both = both_, neurons = neurons_.rows(n);
    const float* bias = up_.bias.value()[0];
    for (int r = 0; r < n; r++)
      for (int i = 0; i < D_HIDDEN; i += LANES) {
        const Vec linear = load(both[r] + i);
        const auto [value, slope] = activation(load(both[r] + GATE + i));
        store(neurons[r] + i, value * linear + load(bias + i));
        // Each of the neuron's two inputs is replaced by the neuron's derivative in that input.
        store(both[r] + i, value), store(both[r] + GATE + i, slope * linear);
      }
    down_.forward(after, neurons, n, onto(stream));
  }
  Rows backward_to_inputs(Rows d, int n) {
    const Rows d_both = both_, d_neurons = down_.learn_and_backward(neurons_, neurons_, d, n);
    up_.columns<D_HIDDEN>(0).learn_bias(d_neurons, n);
    for (int r = 0; r < n; r++)
      for (int i = 0; i < D_HIDDEN; i += LANES)
        for (float* input : {d_both[r] + i, d_both[r] + GATE + i})
          store(input, load(input) * load(d_neurons[r] + i));
    return d_both;
  }

 private:
  Linear<D_MODEL, INPUTS> up_;
  Linear<D_HIDDEN, D_MODEL> down_;
  Matrix<INPUTS> both_;
  Matrix<D_HIDDEN> neurons_;
};

using Mlp = std::conditional_t<GATED, GatedMlp, PlainMlp>;
