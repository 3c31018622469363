// LayerNorm and RMSNorm, and their backward pass.
#pragma once

#include "parameters.h"

// The kinds of norm, under their TransformerLens names. Those that end in Pre have no weights.
enum class NormKind { none, LN, LNPre, RMS, RMSPre };

template <int N, NormKind KIND>
class Norm {
 public:
  static constexpr bool CENTRES = KIND == NormKind::LN || KIND == NormKind::LNPre;
  static constexpr bool HAS_GAIN = KIND == NormKind::LN || KIND == NormKind::RMS;
  static constexpr bool HAS_BIAS = KIND == NormKind::LN;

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
    // LANES rows are handled together, so that one vector holds all their means.
    for (int top = 0; top < n; top += LANES) {
      const int count = std::min(LANES, n - top);
      Vec each[LANES] = {};
      for (int r = 0; CENTRES && r < count; r++) each[r] = partial_sums<N>(x[top + r]);
      const Vec mean = CENTRES ? means(each) : Vec{};
      const auto centred = [&](int r, int i) {
        return padded_with<N>(0, load(x[top + r] + i) - mean[r], i);
      };
      for (int r = 0; r < count; r++) {
        Vec squares{};
        UNROLLED for (int i = 0; i < N; i += LANES) squares += centred(r, i) * centred(r, i);
        each[r] = squares;
      }
      store(scale + top, 1 / square_root(means(each) + eps_));
      for (int r = 0; r < count; r++) {
        const float factor = scale[top + r];
        UNROLLED for (int i = 0; i < N; i += LANES) {
          const Vec u = centred(r, i) * factor, shift = HAS_BIAS ? load(bias + i) : Vec{};
          store(unit[top + r] + i, u);
          if (HAS_GAIN) store(output[top + r] + i, u * load(gain + i) + shift);
        }
      }
    }
    return output;
  }

  Parameter gain() const { return gain_; }
  Parameter bias() const { return bias_; }
  Rows output() const { return output_; }

  // Adds the input's gradient to dx. If `adds` is false it overwrites dx, which may then alias dy.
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

// The norm of the residual stream. The compiler's command line defines NORM and D_MODEL.
using StreamNorm = Norm<D_MODEL, NormKind::NORM>;
