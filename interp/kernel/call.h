// What Python passes in. cpu_engine.py mirrors both structures, and has checked every index.
#pragma once

#include <cstdint>

struct Shape {
  int64_t layers, context, vocabulary, causal;
  int64_t pad_token;  // negative tokens are padding too
  double scale, eps;
};

struct Call {
  // A whole split: `length` tokens (int64) or vectors (float), and `scored` answers, an example.
  const void* inputs;
  const int64_t* positions;  // negative where an answer doesn't count
  const float* targets;      // class numbers, or values to regress
  const float* weights;      // of each answer of an example, in that example's loss
  int64_t length, scored;

  const int64_t* chosen;  // the examples of this batch
  int64_t count, threads;
  float* outputs;  // if set, it is filled with the split's logits, and no gradient is taken

  const int64_t* tokens(int64_t example) const {
    return static_cast<const int64_t*>(inputs) + example * length;
  }
};
