// The arguments that Python passes in. cpu_engine.py and cpu_clamps.py mirror these structures, and
// check every index beforehand.
#pragma once

#include <cstdint>

struct Shape {
  int64_t layers, context, vocabulary, causal;
  int64_t pad_token;  // negative tokens are padding too
  double scale, eps;
  const float* turns;  // for each position, the cosines of its rotary angles and then their sines
  int64_t version;     // the run's ENGINE_VERSION, which decides how its results are rounded

  bool is_padding(int64_t token) const { return token < 0 || token == pad_token; }
};

// One position of one example.
struct Place {
  int64_t example;
  int position;
};

// A clamp of one head's attention pattern or output.
struct Clamp {
  // The last four kinds are the ideal patterns of the roles in models/roles.py.
  enum Kind : int64_t { OUTPUT, PATTERN, PREVIOUS, DUPLICATE, PREFIX, FIRST } kind;
  int64_t layer, head;
  const int64_t* positions;  // each example's one clamped position, or null if all are clamped
  const float* values;       // for OUTPUT and PATTERN, a row for each example and position
  int64_t example_stride, position_stride;

  bool holds_at(Place place) const {
    return !positions || positions[place.example] == place.position;
  }
  const float* row(Place place) const {
    return values + place.example * example_stride + place.position * position_stride;
  }
};

struct Call {
  // A whole split. Each example has `length` tokens (int64) or vectors (float), and `scored`
  // answers.
  const void* inputs;
  const int64_t* positions;    // each answer's position, or a negative number if it is masked
  const float* targets;        // class numbers, or values to regress
  const float* distributions;  // if set, each answer's target is a probability for every class
  const float* weights;        // for each example, the weight of each of its answers in the loss
  int64_t length, scored;

  const Clamp* clamps;  // a later clamp overrides an earlier one
  int64_t clamp_count;

  const int64_t* chosen;  // the indices of the `count` examples in this batch
  int64_t count, threads;
  float* outputs;  // if set, it receives the logits, and no gradient is computed

  const int64_t* tokens(int64_t example) const {
    return static_cast<const int64_t*>(inputs) + example * length;
  }
  template <class Test>
  bool has_clamp(Test test) const {
    for (int64_t i = 0; i < clamp_count; i++)
      if (test(clamps[i])) return true;
    return false;
  }
};
