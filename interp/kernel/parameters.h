// The kernel's own layout of the weights, with rows padded and heads side by side.
#pragma once

#include <functional>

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
  void fill(Parameter place, int rows, int columns) {
    tensors_.push_back({place, rows, columns, flat_size_});
    flat_size_ += static_cast<size_t>(rows) * columns;
  }
  // Maps the tensor of the last `fill` to `place` too. Its gradient is the sum over its places.
  void fill_again(Parameter place) {
    const Part last = tensors_.back();
    tensors_.push_back({place, last.rows, last.columns, last.start, true});
  }
  Parameter take(int rows, int columns) {
    const Parameter place = room(rows, columns);
    fill(place, rows, columns);
    return place;
  }

  void read_weights(const float* flat) const {
    for (const Part part : tensors_)
      for (int r = 0; r < part.rows; r++)
        copy_exactly(part.place.value()[r], flat + part.start_of(r), part.columns);
    for (const Part part : to_flip_)
      transpose(part.place.flipped(), part.place.value(), part.rows, part.columns);
  }
  void write_gradient(float* flat) const {
    for (const Part part : tensors_)
      for (int r = 0; r < part.rows; r++) {
        float *to = flat + part.start_of(r), *from = part.place.gradient()[r];
        if (part.is_repeat) std::transform(to, to + part.columns, from, to, std::plus<float>());
        else copy_exactly(to, from, part.columns);
      }
  }

 private:
  struct Part {
    Parameter place;
    int rows, columns;
    size_t start = 0;  // its offset in the flat buffer
    bool is_repeat = false;

    size_t start_of(size_t row) const { return start + row * columns; }
  };
  size_t flat_size_ = 0;
  std::vector<Part> tensors_, to_flip_;
};
