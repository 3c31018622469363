// An MLP's hidden layer. The compiler's command line defines D_MLP and ACTIVATION.
#pragma once

#include "linear.h"

// The activation functions, under their TransformerLens names.
enum class Activation { relu, gelu, gelu_new, silu };
constexpr Activation CHOSEN = Activation::ACTIVATION;
constexpr int D_HIDDEN = std::max(D_MLP, 1);

// A function's value and derivative at some points.
struct Tangent {
  Vec value, slope;
};

INLINE Tangent logistic(Vec x) {
  const Vec small = exponential(-larger(x, -x)), upper = 1 / (1 + small), lower = small * upper;
  return {x < 0 ? lower : upper, upper * lower};
}

// The normal distribution function, to 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
INLINE Tangent normal(Vec x) {
  const Vec density = 0.39894228f * exponential(-0.5f * x * x);
  const Vec t = 1 / (1 + 0.2316419f * larger(x, -x));
  const Vec high = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
  const Vec tail = density * t * (0.319381530f + t * (-0.356563782f + t * high));
  return {x < 0 ? tail : 1 - tail, density};
}

// Each smooth activation is x times this gate, which rises from 0 to 1.
INLINE Tangent gate(Vec x) {
  if (CHOSEN == Activation::gelu) return normal(x);
  if (CHOSEN == Activation::silu) return logistic(x);
  // GPT-2's (1 + tanh u) / 2 is the logistic function of 2u.
  constexpr float LINEAR = 1.59576912f, CUBIC = LINEAR * 0.044715f;
  const Tangent inner = logistic(x * (LINEAR + CUBIC * x * x));
  return {inner.value, inner.slope * (LINEAR + 3 * CUBIC * x * x)};
}

// Returns the activation function's value and derivative.
INLINE Tangent activation(Vec x) {
  if (CHOSEN == Activation::relu) return {x < 0 ? Vec{} : x, x > 0 ? repeated(1) : Vec{}};
  const auto [open, opening] = gate(x);
  return {x * open, open + x * opening};
}

class Neurons {
 public:
  template <class Layer>
  Rows forward(const Layer& before, Rows x, int n) {
    const Rows values = values_.rows(n);
    before.forward(values, x, n, {IS_RELU ? Finish::RELU : Finish::NOTHING, {}});
    return IS_RELU ? values : activate(n);
  }

  // Returns room for the neurons' inputs, which `activate` then turns into their values.
  Rows inputs(int n) { return values_.rows(n); }
  Rows activate(int n) {
    const Rows values = values_, slopes = slopes_.rows(IS_RELU ? 0 : n);
    for (int r = 0; r < n; r++)
      for (int i = 0; i < D_HIDDEN; i += LANES) {
        const auto [value, slope] = activation(load(values[r] + i));
        store(values[r] + i, value);
        if (!IS_RELU) store(slopes[r] + i, slope);
      }
    return values;
  }

  // The backward pass through the layer `after` and the activation. The result overwrites the
  // stored activations.
  template <class Layer>
  Rows backward(const Layer& after, Rows dy, int n) {
    const Finish where_open{Finish::WHERE_POSITIVE, values_}, by_slope{Finish::MULTIPLY, slopes_};
    return after.learn_and_backward(values_, values_, dy, n, IS_RELU ? where_open : by_slope);
  }

 private:
  static constexpr bool IS_RELU = CHOSEN == Activation::relu;
  Matrix<D_HIDDEN> values_, slopes_;
};
