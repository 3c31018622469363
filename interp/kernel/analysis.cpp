// The two costliest parts of a forward pass with edits, called by models/forward/compiled.py.
//
// Each function takes its layers' weights concatenated in `flat`, and returns false if memory ran
// out.
#include "heads.h"
#include "neurons.h"
#include "norm.h"

namespace {

constexpr int TILE = 96, D_READ = HEADS * D_HEAD;

// A layout that owns its weights. Build the layers first, and then call `read` to fill them.
struct Weights : Layout {
  void read(const float* flat) {
    arrays = {values_.reserve(size), flipped_.reserve(flipped_size), nullptr};
    read_weights(flat);
  }

 private:
  Floats values_, flipped_;
};

// Returns the caller's rows padded to whole vectors. They are copied only if they need padding.
Rows as_padded(Matrix<D_MODEL>& room, float* stream, int n) {
  if (D_MODEL % LANES == 0) return {stream, D_MODEL};
  const Rows rows = room.rows(n);
  for (int r = 0; r < n; r++) copy_exactly(rows[r], stream + r * D_MODEL, D_MODEL);
  return rows;
}

}  // namespace

// Runs the second half of a block on `count` rows. From the residual stream `entering` the block
// and the head outputs `read`, it writes the stream `leaving` the block.
extern "C" bool write_stream(const float* flat, float* entering, float* read, float* leaving,
                             int64_t count, float eps) try {
  Weights weights;
  const auto out = Linear<D_READ, D_MODEL>::next(weights);
  Norm<D_MODEL, NormKind::NORM> norm(weights, eps);
  const auto up = Linear<D_MODEL, D_HIDDEN>::next(weights);
  const auto down = Linear<D_HIDDEN, D_MODEL>::next(weights);
  weights.read(flat);

  Matrix<D_MODEL> room, tile;
  Neurons neurons;
  for (int64_t first = 0; first < count; first += TILE) {
    const int n = std::min<int64_t>(TILE, count - first);
    const Rows before = as_padded(room, entering + first * D_MODEL, n), stream = tile.rows(n);
    const Rows after = D_MODEL % LANES ? stream : Rows{leaving + first * D_MODEL, D_MODEL};
    out.forward(stream, {read + first * D_READ, D_READ}, n, onto(before));
    down.forward(after, neurons.forward(up, norm.forward(stream, n), n), n, onto(stream));
    for (int r = 0; D_MODEL % LANES && r < n; r++)
      copy_exactly(leaving + (first + r) * D_MODEL, after[r], D_MODEL);
  }
  return true;
} catch (const std::exception&) {
  return false;
}

// Writes to `read` the head outputs of `asked` queries in each of `count` examples. `blocked` is
// the attention mask, with axes (example, query, key).
extern "C" bool attend_from(const float* flat, float* stream, const int64_t* positions,
                            const bool* blocked, float* read, int64_t count, int length, int asked,
                            float eps, float scale) try {
  Weights weights;
  Norm<D_MODEL, NormKind::NORM> norm(weights, eps);
  FewQueries heads(HeadWeights(weights), scale);
  weights.read(flat);

  const int examples = std::max(1, 3 * TILE / length);
  Matrix<D_MODEL> room;
  Queries queries;
  std::vector<int> all_keys(static_cast<size_t>(examples) * asked * length);
  for (int64_t first = 0; first < count; first += examples) {
    const int n = std::min<int64_t>(examples, count - first), rows = n * length;
    queries.clear();
    for (int i = 0; i < n * asked; i++, blocked += length) {
      int start = i / asked * length, *keys = &all_keys[static_cast<size_t>(i) * length], seen = 0;
      for (int t = 0; t < length; t++) keys[seen] = start + t, seen += !blocked[t];
      queries.add(start + *positions++, keys, seen);
    }
    queries.form_groups();
    const Rows x = norm.forward(as_padded(room, stream + first * length * D_MODEL, rows), rows);
    const Rows z = heads.read(x, queries, HeldHeads());
    for (int i = 0; i < n * asked; i++)
      for (int h = 0; h < HEADS; h++, read += D_HEAD) copy_exactly(read, narrow(z, h)[i], D_HEAD);
  }
  return true;
} catch (const std::exception&) {
  return false;
}
