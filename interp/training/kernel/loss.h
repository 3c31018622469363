// The loss, and its gradient at the logits. The compiler's command line defines OUTPUTS.
#pragma once

#include "call.h"
#include "rows.h"

// Each function returns one answer's loss and turns its logits into `scale` times their gradient.
inline float squared_error(float* output, float target, float scale) {
  const float error = *output - target;
  *output = 2 * scale * error;
  return error * error;
}

inline float cross_entropy(float* logits, int answer, float scale) {
  float top = logits[0], wrong = 0;
#pragma omp simd reduction(max : top)
  for (int c = 0; c < OUTPUTS; c++) top = logits[c] > top ? logits[c] : top;
  const float shortfall = top - logits[answer];
  // Summing the wrong classes apart keeps a tiny loss, and its gradient, from rounding to zero.
  EACH(c, padded(OUTPUTS))
    logits[c] = exponential((c != answer) & (c < OUTPUTS) ? logits[c] - top : -INFINITY);
  wrong = sum<OUTPUTS>(logits);
  const float total = wrong + exponential(-shortfall), factor = scale / total;
  EACH(c, padded(OUTPUTS)) logits[c] *= factor;
  logits[answer] = -wrong * factor;
  return shortfall == 0 ? std::log1p(wrong) : shortfall + std::log(total);
}

// A tile's share of the batch's mean loss. `answers` are indices into the split's targets.
inline double score(Rows logits, const Call& call, const int64_t* answers, int n) {
  double total = 0;
  for (int i = 0; i < n; i++) {
    if (call.outputs) {
      std::copy_n(logits[i], OUTPUTS, call.outputs + answers[i] * OUTPUTS);
      continue;
    }
    const float scale = call.weights[answers[i] / call.scored] / call.count;
    const float target = call.targets[answers[i]];
    total += scale * (OUTPUTS == 1 ? squared_error(logits[i], target, scale)
                                   : cross_entropy(logits[i], target, scale));
  }
  return total;
}
