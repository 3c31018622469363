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
  // dx = dy Wᵀ
  void backward(Rows dx, Rows dy, int n, Finish finish = {}) const {
    matmul<IN>(dx, plain(dy), weight.flipped(), n, OUT, finish);
  }
  void learn_weight(Rows x, Rows dy, int n) const {
    matmul<OUT>(weight.gradient(), transposed(x), dy, IN, n, onto(weight.gradient()));
  }
  void learn(Rows x, Rows dy, int n) const {
    alignas(64) float total[padded(OUT)] = {};
    for (int r = 0; r < n; r++) add<OUT>(total, dy[r]);
    add<OUT>(bias.gradient()[0], total);
    learn_weight(x, dy, n);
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
    const float *gain = HAS_GAIN ? gain_.value()[0] : nullptr;
    const float *bias = HAS_BIAS ? bias_.value()[0] : nullptr;
    float* const scale = inverse_scale_.reserve(n);
    // Short loops over a few rows, so that the processor overlaps them and they stay in cache.
    for (int top = 0; top < n; top += 16) {
      const int end = std::min(top + 16, n);
      for (int r = top; r < end; r++) {
        const float *in = x[r], mean = CENTRES ? sum<N>(in) * (1.0f / N) : 0;
        Vec squares{};
        UNROLLED for (int i = 0; i < N; i += LANES) {
          const Vec centred = without_padding(load(in + i) - mean, i);
          store(unit[r] + i, centred), squares += centred * centred;
        }
        scale[r] = sum_of_lanes(squares);
      }
      EACH(r, 16) scale[top + r] = 1 / std::sqrt(scale[top + r] * (1.0f / N) + eps_);
      for (int r = top; r < end; r++) {
        const float factor = scale[r];
        UNROLLED for (int i = 0; i < N; i += LANES) {
          const Vec u = load(unit[r] + i) * factor;
          store(unit[r] + i, u);
          if (HAS_GAIN) store(output[r] + i, u * load(gain + i) + (HAS_BIAS ? load(bias + i) : Vec{}));
        }
      }
    }
    return output;
  }

  Rows output() const { return output_; }

  // dx = the input's gradient, plus `rest` if that is given. The three may be the same rows.
  void backward(Rows dx, Rows dy, int n, Rows rest = {}) {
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
        const float mean = CENTRES ? sum<N>(g) * (1.0f / N) : 0;
        const float along = sum_of_lanes(products<N>(g, u)) * (1.0f / N);
        UNROLLED for (int i = 0; i < N; i += LANES)
          store(g + i, without_padding(scale * (load(g + i) - mean - along * load(u + i)), i));
      }
      if (rest.data) add<N>(g, rest[r]);
      copy<N>(dx[r], g);
    }
    if (HAS_GAIN) add<N>(gain_.gradient()[0], d_gain);
    if (HAS_BIAS) add<N>(bias_.gradient()[0], d_bias);
  }

 private:
  // `v` holds a row's numbers from `first` on.
  static INLINE Vec without_padding(Vec v, int first) {
    if (N % LANES && first + LANES > N) UNROLLED for (int i = N % LANES; i < LANES; i++) v[i] = 0;
    return v;
  }

  float eps_;
  Parameter gain_, bias_;
  Matrix<N> unit_, scaled_;
  Floats inverse_scale_;
  Rows output_;
};
