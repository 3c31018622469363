// The arguments that Python passes in. cpu_engine.py mirrors both structures, and checks every
// index beforehand.
#pragma once

#include <cstdint>

struct Shape {
  int64_t layers, context, vocabulary, causal;
  int64_t pad_token;  // negative tokens are padding too
  double scale, eps;
};

struct Call {
  // A whole split. Each example has `length` tokens (int64) or vectors (float), and `scored`
  // answers.
  const void* inputs;
  const int64_t* positions;  // each answer's position, or a negative number if it is masked
  const float* targets;      // class numbers, or values to regress
  const float* weights;      // for each example, the weight of each of its answers in the loss
  int64_t length, scored;

  const int64_t* chosen;  // the indices of the `count` examples in this batch
  int64_t count, threads;
  float* outputs;  // if set, it receives the logits, and no gradient is computed

  const int64_t* tokens(int64_t example) const {
    return static_cast<const int64_t*>(inputs) + example * length;
  }
};
