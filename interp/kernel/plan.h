// Planning a tile: which rows each block must compute, and which rows each query attends to.
#pragma once

#include "embedding.h"
#include "queries.h"

// The distinct (token, position) pairs of a batch, so that the first block projects each only once.
struct Table {
  std::vector<Place> places;

  // Collects the batch's pairs. Returns false, leaving the table unusable, if there are over
  // `most`.
  bool collect(const Call& call, Shape shape, size_t most) {
    if (shape.vocabulary * shape.context > MOST_POSSIBLE) return false;
    for (size_t key : keys_) rows_[key] = -1;
    rows_.resize(shape.vocabulary * shape.context, -1), places.clear(), keys_.clear();
    for (int64_t i = 0; i < call.count && places.size() <= most; i++)
      for (Place place{call.chosen[i], 0}; place.position < call.length; place.position++) {
        int& row = rows_[key_of(call, place)];
        if (row >= 0) continue;
        row = places.size(), places.push_back(place), keys_.push_back(key_of(call, place));
      }
    return places.size() <= most;
  }
  int row_of(const Call& call, Place place) const { return rows_[key_of(call, place)]; }

 private:
  static constexpr int64_t MOST_POSSIBLE = 1 << 22;  // each possible pair has an entry in `rows_`

  static size_t key_of(const Call& call, Place place) {
    return token_at(call, place) * call.length + place.position;
  }
  std::vector<int> rows_;
  std::vector<size_t> keys_;
};

// A clamp at one position may treat two examples differently within the prefix that they share.
inline bool shares_prefixes(const Call& call, Shape shape) {
  return TOKENS && shape.causal && !call.has_clamp([](const Clamp& one) { return one.positions; });
}

class Plan {
 public:
  std::vector<Place> places;     // the example and position of each row of the stream
  std::vector<int64_t> answers;  // the target index of each query of the last block

  explicit Plan(Shape shape) : shape_(shape) {}

  const Queries& queries(int layer) const {
    return layer == shape_.layers - 1 ? last_ : layer == 0 && table_ ? first_ : middle_;
  }

  const std::vector<Place>& places_of_queries(int layer) const {
    return layer == shape_.layers - 1 ? answer_places_ : places;
  }

  // Plans a tile of n examples. If there is a `table`, it supplies the first block's input rows.
  void make(const Call& call, const int64_t* examples, int n, const Table* table) {
    const int length = call.length;
    table_ = table, places.clear(), answers.clear(), first_.clear(), middle_.clear(), last_.clear();
    answer_places_.clear();
    cells_.assign(n * length, {}), keys_.resize(n * length), table_keys_.resize(n * length);
    for (int b = 0; b < n; b++) survey(call, examples + b, b);
    // Order the rows so that a group of queries is either part of one long example, or one position
    // of many short ones.
    if (length >= GROUP) {
      for (int b = 0; b < n; b++)
        for (int t = 0; t < length; t++) assign_row(call, {examples[b], t}, b);
    } else {
      for (int t = 0; t < length; t++)
        for (int b = 0; b < n; b++) assign_row(call, {examples[b], t}, b);
    }
    for (int b = 0; b < n; b++) ask_for_answers(call, examples[b], b);
    for (Queries* queries : {&first_, &middle_, &last_}) queries->form_groups();
  }

 private:
  // One position of one of the tile's examples.
  struct Cell {
    bool is_needed = false;     // it is a key, or an answer is read there
    bool is_as_before = false;  // the previous example has the same tokens up to here
    int key = -1;               // its index among the example's keys, if it is one
    int visible = 0;            // how many keys it attends to
    int row = -1;
  };

  void survey(const Call& call, const int64_t* example, int b) {
    const int length = call.length;
    Cell* cells = &cells_[b * length];
    int64_t last_answer = -1;
    for (int s = 0; s < call.scored; s++) {
      const int64_t position = call.positions[*example * call.scored + s];
      if (position >= 0) cells[position].is_needed = true;
      last_answer = std::max(last_answer, position);
    }
    const int64_t *tokens = call.tokens(*example), *before = call.tokens(example[b ? -1 : 0]);
    bool is_as_before = b > 0 && shares_prefixes(call, shape_);
    int keys = 0;
    for (int t = 0, end = shape_.causal ? last_answer + 1 : length; t < end; t++) {
      const bool is_key = !TOKENS || !shape_.is_padding(tokens[t]);
      is_as_before &= TOKENS && tokens[t] == before[t];
      keys += is_key;
      cells[t] = {cells[t].is_needed || is_key, is_as_before, is_key ? keys - 1 : -1, keys, -1};
    }
    for (int t = 0; !shape_.causal && t < length; t++) cells[t].visible = keys;
  }

  INLINE void assign_row(const Call& call, Place place, int b) {
    const int start = b * call.length, index = start + place.position;
    Cell& cell = cells_[index];
    if (!cell.is_needed) return;
    const int table_row = table_ ? table_->row_of(call, place) : -1;
    int row = cell.is_as_before ? cells_[index - call.length].row : -1;
    if (table_ && shape_.layers == 1) row = table_row;
    if (row < 0) {
      row = places.size(), places.push_back(place);
      if (table_) first_.add(table_row, &table_keys_[start], cell.visible);
      if (shape_.layers > (table_ ? 2 : 1)) middle_.add(row, &keys_[start], cell.visible);
    }
    cell.row = row;
    if (cell.key >= 0) keys_[start + cell.key] = row, table_keys_[start + cell.key] = table_row;
  }

  void ask_for_answers(const Call& call, int64_t example, int b) {
    for (int64_t answer = example * call.scored; answer < (example + 1) * call.scored; answer++) {
      const int position = call.positions[answer];
      if (position < 0) continue;
      const Cell& cell = cells_[b * call.length + position];
      answer_places_.push_back({example, position});
      last_.add(cell.row, &keys_[b * call.length], cell.visible), answers.push_back(answer);
    }
  }

  Shape shape_;
  const Table* table_ = nullptr;
  std::vector<Cell> cells_;
  std::vector<Place> answer_places_;
  std::vector<int> keys_, table_keys_;
  Queries first_, middle_, last_;
};
