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
  // If all are of one example, its keys. Then the group's products are those of matrices.
  const int* common_keys;
};

struct Queries {
  std::vector<int> rows;         // where each one's own stream is, among a block's input rows
  std::vector<const int*> keys;  // the rows of its example that may be read, in order
  std::vector<int> counts;       // how many of those it sees
  std::vector<Group> groups;
  std::vector<int> listed_keys;  // [slot][lane], for the groups without common keys
  int slots = 0;

  int size() const { return rows.size(); }
  void clear() { rows.clear(), keys.clear(), counts.clear(); }
  void add(int row, const int* its_keys, int count) {
    rows.push_back(row), keys.push_back(its_keys), counts.push_back(count);
  }

  // Call once all are added.
  void form_groups() {
    groups.clear(), slots = 0;
    for (int first = 0; first < size(); first += groups.back().size) {
      const int most = std::min(GROUP, size() - first);
      int alike = 1;
      while (alike < most && keys[first + alike] == keys[first]) alike++;
      const bool is_common = alike >= GROUP / 2;
      int members = is_common ? alike : 1;
      while (!is_common && members < most && !starts_common_group(first + members)) members++;
      const int widest = *std::max_element(&counts[first], &counts[first] + members);
      groups.push_back({first, members, widest, slots, is_common ? keys[first] : nullptr});
      slots += widest;
      if (!is_common) list_keys(groups.back());
    }
  }

 private:
  bool starts_common_group(int first) const {
    return first + GROUP / 2 <= size() && keys[first + GROUP / 2 - 1] == keys[first];
  }

  // Idle lanes and slots name some row too, and the softmax gives it no weight.
  void list_keys(const Group& group) {
    listed_keys.resize(static_cast<size_t>(slots) * GROUP);
    int* listed = &listed_keys[static_cast<size_t>(group.first_slot) * GROUP];
    for (int lane = 0; lane < GROUP; lane++) {
      const int query = group.first + std::min(lane, group.size - 1), count = counts[query];
      const int* its_keys = keys[query];
      for (int s = 0; s < group.slots; s++) listed[s * GROUP + lane] = its_keys[s < count ? s : 0];
    }
  }
};
