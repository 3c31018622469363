// The kernel's own layout of the weights, with rows padded and heads side by side.
#pragma once

#include "rows.h"

// The weights (`values`), their transposes (`flipped`) and their gradients (`sums`) in that layout.
struct Arrays {
  float *values = nullptr, *flipped = nullptr, *sums = nullptr;
};

// A view of one matrix in those arrays, or of its part from some row and column on.
struct Parameter {
  const Arrays* arrays = nullptr;
  size_t offset = 0, flipped_offset = 0, stride = 0, flipped_stride = 0;

  Rows value() const { return {arrays->values + offset, stride}; }
  Rows flipped() const { return {arrays->flipped + flipped_offset, flipped_stride}; }
  // A tile may add to each gradient entry only once, with a finished sum. team.h says why.
  Rows gradient() const { return {arrays->sums + offset, stride}; }

  Parameter from(int row, int column) const {
    return {arrays, offset + row * stride + column, flipped_offset + column * flipped_stride + row,
            stride, flipped_stride};
  }
};

// Allocates space in the arrays to layers as they are built, and copies between that space and
// Python's flat buffers.
class Layout {
 public:
  Layout() = default;
  Layout(const Layout&) = delete;

  Arrays arrays;
  size_t size = 0, flipped_size = 0;

  Parameter room(int rows, int columns) {
    const Parameter place{&arrays, size, 0, static_cast<size_t>(stride_for(columns))};
    size += rows * place.stride;
    return place;
  }
  // Allocates a matrix whose transpose the backward pass needs.
  Parameter room_with_transpose(int rows, int columns) {
    Parameter place = room(padded(rows), columns);
    place.flipped_offset = flipped_size, place.flipped_stride = stride_for(rows);
    flipped_size += padded(columns) * place.flipped_stride;
    to_flip_.push_back({place, padded(rows), padded(columns)});
    return place;
  }
  // Maps the next tensor of the flat buffer to `place`. Calls must follow the order of
  // `ModelSpec.shapes`.
  void fill(Parameter place, int rows, int columns) { tensors_.push_back({place, rows, columns}); }
  Parameter take(int rows, int columns) {
    const Parameter place = room(rows, columns);
    fill(place, rows, columns);
    return place;
  }

  void read_weights(const float* flat) const {
    for (const auto [place, rows, columns] : tensors_)
      for (int r = 0; r < rows; r++, flat += columns)
        copy_exactly(place.value()[r], flat, columns);
    for (const auto [place, rows, columns] : to_flip_)
      transpose(place.flipped(), place.value(), rows, columns);
  }
  void write_gradient(float* flat) const {
    for (const auto [place, rows, columns] : tensors_)
      for (int r = 0; r < rows; r++, flat += columns)
        copy_exactly(flat, place.gradient()[r], columns);
  }

 private:
  struct Part {
    Parameter place;
    int rows, columns;
  };
  std::vector<Part> tensors_, to_flip_;
};
