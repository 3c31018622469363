// Layers with weights, each with its forward and backward pass.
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
  // dx may be x.
  Rows learn_and_backward(Rows dx, Rows x, Rows dy, int n, Finish finish = {}) const {
    learn(x, dy, n), backward(dx, dy, n, finish);
    return dx;
  }
};

// By their TransformerLens names. Those that end in Pre have no weights.
enum class NormKind { none, LN, LNPre, RMS, RMSPre };

template <int N, NormKind KIND>
class Norm {
  static constexpr bool CENTRES = KIND == NormKind::LN || KIND == NormKind::LNPre;
  static constexpr bool HAS_GAIN = KIND == NormKind::LN || KIND == NormKind::RMS;
  static constexpr bool HAS_BIAS = KIND == NormKind::LN;

 public:
  Norm(Layout& layout, float eps) : eps_(eps) {
    if (HAS_GAIN) gain_ = layout.take(1, N);
    if (HAS_BIAS) bias_ = layout.take(1, N);
  }

  Rows forward(Rows x, int n) {
    if (KIND == NormKind::none) return output_ = x;
    const Rows unit = unit_.rows(n), output = output_ = HAS_GAIN ? scaled_.rows(n) : unit;
    const float* gain = HAS_GAIN ? gain_.value()[0] : nullptr;
    const float* bias = HAS_BIAS ? bias_.value()[0] : nullptr;
    float* const scale = inverse_scale_.reserve(n);
    for (int top = 0; top < n; top += LANES) {
      const int count = std::min(LANES, n - top);
      Vec each[LANES] = {};
      for (int r = 0; CENTRES && r < count; r++) each[r] = partial_sums<N>(x[top + r]);
      const Vec mean = CENTRES ? means(each) : Vec{};
      const auto centred = [&](int r, int i) { return padded_with<N>(0, load(x[top + r] + i) - mean[r], i); };
      for (int r = 0; r < count; r++) {
        Vec squares{};
        UNROLLED for (int i = 0; i < N; i += LANES) squares += centred(r, i) * centred(r, i);
        each[r] = squares;
      }
      store(scale + top, 1 / square_root(means(each) + eps_));
      for (int r = 0; r < count; r++) {
        const float factor = scale[top + r];
        UNROLLED for (int i = 0; i < N; i += LANES) {
          const Vec u = centred(r, i) * factor;
          store(unit[top + r] + i, u);
          if (HAS_GAIN) store(output[top + r] + i, u * load(gain + i) + (HAS_BIAS ? load(bias + i) : Vec{}));
        }
      }
    }
    return output;
  }

  Rows output() const { return output_; }

  // dx = the input's gradient, or with `adds`, dx += that. Otherwise dx may be dy.
  void backward(Rows dx, Rows dy, int n, bool adds = true) {
    alignas(64) float d_gain[padded(N)] = {}, d_bias[padded(N)] = {}, g[padded(N)];
    const float* gain = HAS_GAIN ? gain_.value()[0] : nullptr;
    const Rows unit = unit_;
    for (int r = 0; r < n; r++) {
      copy<N>(g, dy[r]);
      if (KIND != NormKind::none) {
        const float *u = unit[r], scale = inverse_scale_[r];
        if (HAS_BIAS) add<N>(d_bias, g);
        UNROLLED for (int i = 0; HAS_GAIN && i < N; i += LANES) {
          store(d_gain + i, load(d_gain + i) + load(g + i) * load(u + i));
          store(g + i, load(g + i) * load(gain + i));
        }
        const float mean = CENTRES ? sum_of_lanes(partial_sums<N>(g)) * (1.0f / N) : 0;
        const float along = sum_of_lanes(products<N>(g, u)) * (1.0f / N);
        UNROLLED for (int i = 0; i < N; i += LANES)
          store(g + i, padded_with<N>(0, scale * (load(g + i) - mean - along * load(u + i)), i));
      }
      if (adds) add<N>(g, dx[r]);
      copy<N>(dx[r], g);
    }
    if (HAS_GAIN) add<N>(gain_.gradient()[0], d_gain);
    if (HAS_BIAS) add<N>(bias_.gradient()[0], d_bias);
  }

 private:
  static Vec means(Vec (&sums)[LANES]) { return sum_of_each(sums) * (1.0f / N); }
  static Vec square_root(Vec v) {
    for (int i = 0; i < LANES; i++) v[i] = std::sqrt(v[i]);
    return v;
  }

  float eps_;
  Parameter gain_, bias_;
  Matrix<N> unit_, scaled_;
  Floats inverse_scale_;
  Rows output_;
};
