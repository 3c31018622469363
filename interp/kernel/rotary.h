// Rotary position embeddings. The compiler's command line defines ROTARY_DIM, which is 0 for
// learned positions, and ROTARY_ADJACENT.
#pragma once

#include <cstddef>

#include "call.h"

constexpr bool ROTARY = ROTARY_DIM > 0;

// Rotates pairs of the dimensions of queries and keys, by angles that depend on the position.
class Rotation {
 public:
  // The backward pass of a rotation is the opposite rotation.
  enum Direction { FORWARD = 1, BACKWARD = -1 };

  explicit Rotation(const float* turns = nullptr) : turns_(turns) {}

  // Rotates, in place, the `count` vectors that lie `step` floats apart from `first` on.
  template <Direction DIRECTION>
  void apply(float* first, int count, int step, int position) const {
    const float* cosines = turns_ + static_cast<size_t>(position) * ROTARY_DIM;
    for (int i = 0; i < count; i++) rotate<DIRECTION>(first + i * step, cosines, cosines + PAIRS);
  }

 private:
  static constexpr int PAIRS = ROTARY_DIM / 2;

  template <int SIGN>
  static void rotate(float* __restrict x, const float* __restrict cosines,
                     const float* __restrict sines) {
    for (int pair = 0; pair < PAIRS; pair++) {
      const int i = ROTARY_ADJACENT ? 2 * pair : pair, j = i + (ROTARY_ADJACENT ? 1 : PAIRS);
      const float first = x[i], second = x[j], sine = SIGN * sines[pair];
      x[i] = first * cosines[pair] - second * sine;
      x[j] = second * cosines[pair] + first * sine;
    }
  }

  const float* turns_;
};
