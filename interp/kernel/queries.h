// Which keys each query attends to. A query lists its keys' rows, so examples can share rows.
#pragma once

#include <algorithm>
#include <vector>

// Queries are processed in groups of this many, one in each lane.
constexpr int GROUP = 16;

struct Group {
  int first, size;  // the index of its first query, and its number of queries
  int slots;        // the most keys that any of its queries has
  int first_slot;   // the index of its first slot, among the slots of all groups
  // True if all queries come from one example and so share their keys. Their products are then
  // matrix products.
  bool has_common_keys;
  const int* keys;  // rows, indexed by slot if the keys are common, else by slot and lane

  int key(int slot, int lane) const { return keys[has_common_keys ? slot : slot * GROUP + lane]; }
};

struct Queries {
  std::vector<int> rows;         // each query's own row, among a block's input rows
  std::vector<const int*> keys;  // for each query, the rows of its example's keys, in order
  std::vector<int> counts;       // for each query, how many of those keys it attends to
  std::vector<Group> groups;
  int slots = 0;

  int size() const { return rows.size(); }
  void clear() { rows.clear(), keys.clear(), counts.clear(); }
  void add(int row, const int* its_keys, int count) {
    rows.push_back(row), keys.push_back(its_keys), counts.push_back(count);
  }

  // Splits the queries into groups. Call it after the last `add`.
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

  // Unused lanes and slots also get a valid row, to which the softmax gives no weight.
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
