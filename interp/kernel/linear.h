// A linear layer, y = x W + b, and its backward pass. The `learn` methods add to the gradients of W
// and b.
#pragma once

#include "matmul.h"
#include "parameters.h"

template <int IN, int OUT>
struct Linear {
  Parameter weight, bias;

  static Linear unfilled(Layout& layout) {
    return {layout.room_with_transpose(IN, OUT), layout.room(1, OUT)};
  }
  static Linear next(Layout& layout) {
    const Linear layer = unfilled(layout);
    layout.fill(layer.weight, IN, OUT), layout.fill(layer.bias, 1, OUT);
    return layer;
  }
  template <int WIDTH>
  Linear<IN, WIDTH> columns(int first) const {
    return {weight.from(0, first), bias.from(0, first)};
  }

  void forward(Rows y, Rows x, int n, Finish finish = {}) const {
    matmul<OUT>(y, plain(x), weight.value(), n, IN, finish, bias.value()[0]);
  }
  void multiply(Rows y, Rows x, int n) const { matmul<OUT>(y, plain(x), weight.value(), n, IN); }
  // dx = dy Wᵀ
  void backward(Rows dx, Rows dy, int n, Finish finish = {}) const {
    matmul<IN>(dx, plain(dy), weight.flipped(), n, OUT, finish);
  }
  void learn_weight(Rows x, Rows dy, int n) const {
    matmul<OUT>(weight.gradient(), transposed(x), dy, IN, n, onto(weight.gradient()));
  }
  void learn_bias(Rows dy, int n) const {
    alignas(64) float total[padded(OUT)] = {};
    for (int r = 0; r < n; r++) add<OUT>(total, dy[r]);
    add<OUT>(bias.gradient()[0], total);
  }
  void learn(Rows x, Rows dy, int n) const { learn_bias(dy, n), learn_weight(x, dy, n); }
  // Adds to the gradients of W and b, and returns the input's gradient dx, which may alias x.
  Rows learn_and_backward(Rows dx, Rows x, Rows dy, int n, Finish finish = {}) const {
    learn(x, dy, n), backward(dx, dy, n, finish);
    return dx;
  }
};
