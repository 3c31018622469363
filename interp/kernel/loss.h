// The loss, and its gradient at the logits. The compiler's command line defines OUTPUTS.
#pragma once

#include "call.h"
#include "rows.h"

// Each loss function returns one answer's loss, and overwrites its logits with `scale` times their
// gradient.
inline float squared_error(float* output, float target, float scale) {
  const float error = *output - target;
  *output = 2 * scale * error;
  return error * error;
}

inline float cross_entropy(float* logits, int answer, float scale) {
  const auto part = [&](int c) { return padded_with<OUTPUTS>(-INFINITY, load(logits + c), c); };
  Vec tops = part(0);
  UNROLLED for (int c = LANES; c < OUTPUTS; c += LANES) tops = larger(tops, part(c));
  const float top = largest_lane(tops), shortfall = top - logits[answer];
  for (int c = 0; c < OUTPUTS; c += LANES) store(logits + c, exponential(part(c) - top));
  // The wrong classes are summed separately, so that a tiny loss and gradient don't round to zero.
  const float right = std::exchange(logits[answer], 0);
  const float wrong = sum_of_lanes(partial_sums<OUTPUTS>(logits)), total = right + wrong;
  logits[answer] = -wrong;
  for (int c = 0; c < OUTPUTS; c += LANES) store(logits + c, load(logits + c) * (scale / total));
  return shortfall == 0 ? std::log1p(wrong) : shortfall + std::log(total);
}

inline float soft_cross_entropy(float* logits, const float* distribution, float scale) {
  alignas(64) float wanted[padded(OUTPUTS)] = {};
  std::copy_n(distribution, OUTPUTS, wanted);
  const auto part = [&](int c) { return padded_with<OUTPUTS>(-INFINITY, load(logits + c), c); };
  Vec tops = part(0), shortfalls{};
  UNROLLED for (int c = LANES; c < OUTPUTS; c += LANES) tops = larger(tops, part(c));
  const float top = largest_lane(tops);
  for (int c = 0; c < OUTPUTS; c += LANES) {
    shortfalls += load(wanted + c) * (top - load(logits + c));
    store(logits + c, exponential(part(c) - top));
  }
  // The distribution's mass is 1 only up to rounding.
  const float mass = sum_of_lanes(partial_sums<OUTPUTS>(wanted));
  const float total = sum_of_lanes(partial_sums<OUTPUTS>(logits));
  for (int c = 0; c < OUTPUTS; c += LANES)
    store(logits + c, scale * (load(logits + c) * (mass / total) - load(wanted + c)));
  return sum_of_lanes(shortfalls) + mass * std::log(total);
}

// Returns a tile's share of the batch's mean loss. `answers` are indices into the split's targets.
// If `call.outputs` is set, the logits are copied there instead.
inline double score(Rows logits, const Call& call, const int64_t* answers, int n) {
  double total = 0;
  for (int i = 0; i < n; i++) {
    if (call.outputs) {
      std::copy_n(logits[i], OUTPUTS, call.outputs + answers[i] * OUTPUTS);
      continue;
    }
    const float scale = call.weights[answers[i] / call.scored] / call.count;
    if (call.distributions) {
      const float* distribution = call.distributions + answers[i] * OUTPUTS;
      total += scale * soft_cross_entropy(logits[i], distribution, scale);
      continue;
    }
    const float target = call.targets[answers[i]];
    total += scale * (OUTPUTS == 1 ? squared_error(logits[i], target, scale)
                                   : cross_entropy(logits[i], target, scale));
  }
  return total;
}
