// One call from Python, and the loss at the end of it.
#pragma once

#include "layers.h"

// Mirrored by `_Call` in cpu_engine.py.
struct Call {
  const void* inputs;     // the whole split: int64 tokens or float vectors
  const float* targets;   // class numbers, or values to regress
  const float* weights;   // one per example of the split
  const int64_t* chosen;  // the examples of this batch
  float* outputs;         // if set, fill it with the split's logits and take no gradients
  int64_t count;
};

// Each function returns one example's loss and turns its logits into `scale` times their gradient.
inline float squared_error(float* output, float target, float scale) {
  const float error = *output - target;
  *output = 2 * scale * error;
  return error * error;
}

template <int CLASSES>
float cross_entropy(float* logits, int answer, float scale) {
  float top = logits[0];
#pragma omp simd reduction(max : top)
  for (int c = 0; c < CLASSES; c++) top = logits[c] > top ? logits[c] : top;
  const float shortfall = top - logits[answer];
  EACH(c, CLASSES) logits[c] -= top;
  exponentiate(logits, CLASSES);
  // Summing the wrong classes apart keeps a tiny loss, and its gradient, from rounding to zero.
  const float right = logits[answer];
  logits[answer] = 0;
  const float wrong = sum<CLASSES>(logits), factor = scale / (right + wrong);
  logits[answer] = -wrong;
  EACH(c, CLASSES) logits[c] *= factor;
  return shortfall == 0 ? std::log1p(wrong) : shortfall + std::log(right + wrong);
}

// A tile's share of the batch's mean loss. One output means regression.
template <int WIDTH>
double score(Rows logits, const Call& call, const int64_t* examples, int n) {
  double total = 0;
  for (int i = 0; i < n; i++) {
    const int64_t e = examples[i];
    if (call.outputs) {
      std::copy_n(logits[i], WIDTH, call.outputs + e * WIDTH);
      continue;
    }
    const float scale = call.weights[e] / call.count;
    total += scale * (WIDTH == 1 ? squared_error(logits[i], call.targets[e], scale)
                                   : cross_entropy<WIDTH>(logits[i], call.targets[e], scale));
  }
  return total;
}
