// Who attends to whom. Each query names the rows that it may read, so that examples can share rows.
#pragma once

#include <algorithm>
#include <vector>

// Queries are worked on this many at a time, one in each lane.
constexpr int GROUP = 16;

struct Group {
  int first, size;  // its queries
  int slots;        // how many keys the one with the most has
  int first_slot;   // where these begin, among the slots of all groups
  // Queries of one example have their keys in common, and then their products are of matrices.
  bool has_common_keys;
  const int* keys;  // by slot if they are common, else by slot and lane

  int key(int slot, int lane) const { return keys[has_common_keys ? slot : slot * GROUP + lane]; }
};

struct Queries {
  std::vector<int> rows;         // where each one's own stream is, among a block's input rows
  std::vector<const int*> keys;  // the rows of its example that may be read, in order
  std::vector<int> counts;       // how many of those it sees
  std::vector<Group> groups;
  int slots = 0;

  int size() const { return rows.size(); }
  void clear() { rows.clear(), keys.clear(), counts.clear(); }
  void add(int row, const int* its_keys, int count) {
    rows.push_back(row), keys.push_back(its_keys), counts.push_back(count);
  }

  // Call once all are added.
  void form_groups() {
    groups.clear(), slots = 0;
    size_t listed = 0;
    for (int first = 0; first < size(); first += groups.back().size) {
      const bool is_common = begins_long_example(first);
      int end = first + 1;
      for (const int last = std::min(first + GROUP, size()); end < last; end++)
        if (is_common ? keys[end] != keys[first] : begins_long_example(end)) break;
      const int most = *std::max_element(counts.data() + first, counts.data() + end);
      groups.push_back({first, end - first, most, slots, is_common, keys[first]});
      slots += most, listed += is_common ? 0 : most * GROUP;
    }
    listed_keys_.resize(listed);
    int* next = listed_keys_.data();
    for (Group& group : groups)
      if (!group.has_common_keys) list_keys(group, next), next += group.slots * GROUP;
  }

 private:
  bool begins_long_example(int first) const {
    return first + GROUP / 2 <= size() && keys[first + GROUP / 2 - 1] == keys[first];
  }

  // Idle lanes and slots name some row too, and the softmax gives it no weight.
  void list_keys(Group& group, int* listed) const {
    group.keys = listed;
    for (int lane = 0, most = group.slots; lane < GROUP; lane++) {
      const int query = group.first + std::min(lane, group.size - 1), count = counts[query];
      const int* its_keys = keys[query];
      for (int s = 0; s < most; s++) listed[s * GROUP + lane] = its_keys[s < count ? s : 0];
    }
  }

  std::vector<int> listed_keys_;
};
