// Layers with weights, each with its forward and backward pass. Gradients accumulate.
#pragma once

#include "matmul.h"

struct Parameter {
  float *value = nullptr, *gradient = nullptr;

  Parameter offset(size_t by) const { return {value + by, gradient + by}; }
  // Hand out the next `count` numbers of the flat buffers, whose order is that of `ModelSpec.shapes`.
  Parameter take(size_t count) {
    const Parameter taken = *this;
    *this = offset(count);
    return taken;
  }
};

// Scratch rows of N floats. Long rows are padded: a stride of a power of two defeats the cache.
template <int N>
class Matrix {
 public:
  static constexpr int STRIDE = N >= 256 ? N + 16 : N;

  Rows rows(int count) { return {floats_.reserve(static_cast<size_t>(count) * STRIDE), STRIDE}; }
  Rows zeros(int count) { return {floats_.zeros(static_cast<size_t>(count) * STRIDE), STRIDE}; }
  float* operator[](int row) { return static_cast<float*>(floats_) + row * size_t{STRIDE}; }
  operator Rows() { return {floats_, STRIDE}; }

 private:
  Floats floats_;
};

template <int IN, int OUT>
struct Linear {
  Parameter weight, bias;
  Matrix<IN> flipped;

  Linear() = default;
  Linear(Parameter weight, Parameter bias) : weight(weight), bias(bias) {}
  explicit Linear(Parameter& next) : weight(next.take(IN * OUT)), bias(next.take(OUT)) {}

  // Call once after the weights change: the backward pass multiplies by their transpose.
  void flip() {
    const Rows to = flipped.rows(OUT);
    for (int top = 0; top < IN; top += 16)
      for (int j = 0; j < OUT; j++)
        for (int i = top; i < std::min(top + 16, IN); i++) to[j][i] = weight.value[i * OUT + j];
  }
  void forward(Rows y, Rows x, int n) {
    matmul<OUT>(y, {bias.value, 0}, plain(x), {weight.value, OUT}, n, IN);
  }
  void forward_onto(Rows y, Rows x, int n) {
    for (int r = 0; r < n; r++) add<OUT>(y[r], bias.value);
    matmul<OUT>(y, y, plain(x), {weight.value, OUT}, n, IN);
  }
  void learn_weight(Rows x, Rows dy, int n) {
    const Rows dw{weight.gradient, OUT};
    matmul<OUT>(dw, dw, transposed(x), dy, IN, n);
  }
  void learn(Rows x, Rows dy, int n) {
    learn_weight(x, dy, n);
    float total[OUT] = {};
    for (int r = 0; r < n; r++) add<OUT>(total, dy[r]);
    add<OUT>(bias.gradient, total);
  }
  // dx = start + dy Wᵀ
  void backward(Rows dx, Rows dy, int n, Rows start = {}) {
    matmul<IN>(dx, start, plain(dy), flipped, n, OUT);
  }
};

// With ON false this is the identity, and has no weights.
template <int N, bool ON>
class LayerNorm {
 public:
  LayerNorm(Parameter& next, float eps) : eps_(eps) {
    if (ON) gain_ = next.take(N), bias_ = next.take(N);
  }

  Rows forward(Rows x, int n) {
    if (!ON) return output_ = x;
    const Rows unit = unit_.rows(n);
    float* scale = inverse_scale_.reserve(n);
    output_ = scaled_.rows(n);
    // Three short loops, not one long one, so that the processor overlaps neighbouring rows.
    for (int r = 0; r < n; r++) {
      const float mean = sum<N>(x[r]) / N;
      EACH(i, N) unit[r][i] = x[r][i] - mean;
      scale[r] = dot<N>(unit[r], unit[r]);
    }
    EACH(r, n) scale[r] = 1 / std::sqrt(scale[r] / N + eps_);
    for (int r = 0; r < n; r++) {
      const float s = scale[r], *gain = gain_.value, *bias = bias_.value;
      float *u = unit[r], *y = output_[r];
      EACH(i, N) y[i] = (u[i] *= s) * gain[i] + bias[i];
    }
    return output_;
  }

  Rows output() const { return output_; }

  // Adds to dx, where the residual stream's own gradient already is.
  void backward(Rows dx, Rows dy, int n) {
    if constexpr (ON) {
      float dgain[N] = {}, dbias[N] = {};
      for (int r = 0; r < n; r++) {
        const float *u = unit_[r], *d = dy[r], *gain = gain_.value, scale = inverse_scale_[r];
        float g[N], *to = dx[r];
        EACH(i, N) g[i] = d[i] * gain[i], dgain[i] += d[i] * u[i], dbias[i] += d[i];
        const float mean = sum<N>(g) / N, along = dot<N>(g, u) / N;
        EACH(i, N) to[i] += scale * (g[i] - mean - along * u[i]);
      }
      add<N>(gain_.gradient, dgain);
      add<N>(bias_.gradient, dbias);
    } else {
      for (int r = 0; r < n; r++) add<N>(dx[r], dy[r]);
    }
  }

 private:
  float eps_;
  Parameter gain_, bias_;
  Matrix<N> unit_, scaled_;
  Floats inverse_scale_;
  Rows output_;
};
