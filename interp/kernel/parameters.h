// The kernel's own arrangement of the weights: rows padded, and heads side by side.
#pragma once

#include "rows.h"

// Three arrays in that arrangement. `flipped` has the matrices transposed, and `sums` gradients.
struct Arrays {
  float *values = nullptr, *flipped = nullptr, *sums = nullptr;
};

// A matrix in those arrays, or its part from some row and column on.
struct Parameter {
  const Arrays* arrays = nullptr;
  size_t offset = 0, flipped_offset = 0, stride = 0, flipped_stride = 0;

  Rows value() const { return {arrays->values + offset, stride}; }
  Rows flipped() const { return {arrays->flipped + flipped_offset, flipped_stride}; }
  // A tile adds to each number here once at most, and adds a finished sum: see team.h.
  Rows gradient() const { return {arrays->sums + offset, stride}; }

  Parameter from(int row, int column) const {
    return {arrays, offset + row * stride + column, flipped_offset + column * flipped_stride + row,
            stride, flipped_stride};
  }
};

// Layers take their places here as they are built.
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
  // Room for a matrix whose transpose the backward pass needs.
  Parameter room_with_transpose(int rows, int columns) {
    Parameter place = room(padded(rows), columns);
    place.flipped_offset = flipped_size, place.flipped_stride = stride_for(rows);
    flipped_size += padded(columns) * place.flipped_stride;
    to_flip_.push_back({place, padded(rows), padded(columns)});
    return place;
  }
  // The next numbers of the flat buffer go to `place`. Their order is that of `ModelSpec.shapes`.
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
