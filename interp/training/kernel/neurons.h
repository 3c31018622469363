// A hidden layer. The compiler's command line defines D_MLP and ACTIVATION.
#pragma once

#include "layers.h"

// By their TransformerLens names.
enum class Activation { relu, gelu, gelu_new, silu };
constexpr Activation CHOSEN = Activation::ACTIVATION;
constexpr int D_HIDDEN = std::max(D_MLP, 1);

// Each smooth activation is x times a gate, which rises from 0 to 1.
struct Gate {
  float value, slope;
};

INLINE Gate logistic(float x) {
  const float small = exponential(-std::abs(x)), upper = 1 / (1 + small), lower = small * upper;
  return {x < 0 ? lower : upper, upper * lower};
}

// The normal distribution, to 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
INLINE Gate normal(float x) {
  const float density = 0.39894228f * exponential(-0.5f * x * x);
  const float t = 1 / (1 + 0.2316419f * std::abs(x));
  const float high = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
  const float tail = density * t * (0.319381530f + t * (-0.356563782f + t * high));
  return {x < 0 ? tail : 1 - tail, density};
}

INLINE Gate gate(float x) {
  if (CHOSEN == Activation::gelu) return normal(x);
  if (CHOSEN == Activation::silu) return logistic(x);
  // GPT-2's (1 + tanh u) / 2 is the logistic function of 2u.
  constexpr float LINEAR = 1.59576912f, CUBIC = LINEAR * 0.044715f;
  const Gate inner = logistic(x * (LINEAR + CUBIC * x * x));
  return {inner.value, inner.slope * (LINEAR + 3 * CUBIC * x * x)};
}

class Neurons {
 public:
  template <class Layer>
  Rows forward(const Layer& before, Rows x, int n) {
    const Rows values = values_.rows(n);
    before.forward(values, x, n, {IS_RELU ? Finish::RELU : Finish::NOTHING, {}});
    if (IS_RELU) return values;
    const Rows slopes = slopes_.rows(n);
    for (int r = 0; r < n; r++) {
      float *value = values[r], *slope = slopes[r];
      EACH(i, padded(D_HIDDEN)) {
        const auto [open, opening] = gate(value[i]);
        slope[i] = open + value[i] * opening, value[i] *= open;
      }
    }
    return values;
  }

  // Go back through the layer that follows, and the activation. The result overwrites the values.
  template <class Layer>
  Rows backward(const Layer& after, Rows dy, int n) {
    after.learn(values_, dy, n);
    const Finish where_open{Finish::WHERE_POSITIVE, values_}, by_slope{Finish::MULTIPLY, slopes_};
    after.backward(values_, dy, n, IS_RELU ? where_open : by_slope);
    return values_;
  }

 private:
  static constexpr bool IS_RELU = CHOSEN == Activation::relu;
  Matrix<D_HIDDEN> values_, slopes_;
};
