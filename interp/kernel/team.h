// Sharing a batch among threads, one tile at a time, with the same result to the bit on any number
// of threads.
//
// The tiles depend only on the batch, and their gradients are added in order. If all earlier tiles
// have been added, a tile adds straight into the total. Otherwise it fills a spare array of zeros,
// which is added in its turn. Both ways round alike, because a tile adds to each number at most
// once.
#pragma once

#include <array>
#include <cfenv>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <numeric>
#include <thread>

#include "call.h"
#include "parameters.h"

// A team of threads. Each has its own `Network`, which is built from a layout and a shape, and
// holds that thread's activations.
template <class Network>
class Team {
 public:
  Team(float* weights, float* gradient, Shape shape)
      : weights_(weights), gradient_(gradient), shape_(shape) {
    const Layout& layout = members_.emplace_back(shape).layout;
    values_.reserve(layout.size), flipped_.reserve(layout.flipped_size);
  }

  // Returns the calling thread's network, for work that is done once per batch.
  Network& leader() { return members_[0].network; }

  // Returns the number of tiles. Small tiles stay in cache, but each has to read all the weights.
  // An even number divides better among threads.
  int tiles(const Call& call, int64_t rows_each) const {
    const int64_t rows = members_[0].layout.size < 100'000 ? 256 : 384;
    const int64_t count = (call.count * rows_each + rows - 1) / rows;
    return std::min(call.count, count > 2 ? count + count % 2 : count);
  }

  // Loads the current weights and zeroes the gradient sums. The sums get room for `more` numbers
  // after those of the parameters.
  void begin(const Call& call, size_t more = 0) {
    summed_ = call.outputs ? 0 : members_[0].layout.size + more;
    members_[0].layout.arrays = {values_, flipped_, total_.zeros(summed_)};
    members_[0].layout.read_weights(weights_);
  }
  void end(const Call& call) {
    if (!call.outputs) members_[0].layout.write_gradient(gradient_);
  }

  // Runs body(network, the tile's first example, its number of examples) on every tile, in
  // parallel, and returns the sum of the results.
  template <class Body>
  double share(const Call& call, int tiles, Body body) {
    const size_t threads = std::min<int64_t>(call.threads, tiles);
    while (members_.size() < threads) members_.emplace_back(shape_);
    std::vector<double> losses(tiles);
    finished_.assign(tiles, nullptr), claimed_ = added_ = 0, failure_ = nullptr;
    work_from(0, threads, [&](Network& network, int tile) {
      const int64_t first = call.count * tile / tiles, end = call.count * (tile + 1) / tiles;
      losses[tile] = body(network, first, end - first);
    });
    members_[0].layout.arrays.sums = total_;
    if (!failure_) return std::accumulate(losses.begin(), losses.end(), 0.0);
    // After a failure the spare arrays may not be zero, so the members are rebuilt.
    members_.clear(), members_.emplace_back(shape_);
    std::rethrow_exception(failure_);
  }

 private:
  struct Spare {
    Floats sums;
    int tile = -1;
  };
  struct Member {
    explicit Member(Shape shape) : network(layout, shape) {}
    Layout layout;
    Network network;
    // With two spares, a thread can start a tile while its last one waits for a slower thread.
    std::array<Spare, 2> spares;
  };

  // Each thread starts the next. None outlives the call, so Python can safely fork between calls.
  template <class Body>
  void work_from(size_t index, size_t threads, const Body& body) {
    std::thread next;
    std::fenv_t rounding;  // this includes whether denormals are flushed
    std::fegetenv(&rounding);
    try {
      if (index + 1 < threads)
        next = std::thread([&] { std::fesetenv(&rounding), work_from(index + 1, threads, body); });
    } catch (const std::exception&) {
      // If no further thread can be started, the running ones do all the work.
    }
    try {
      work(members_[index], body);
    } catch (const std::exception&) {
      const std::lock_guard<std::mutex> lock(mutex_);
      failure_ = std::current_exception(), claimed_ = finished_.size();
      changed_.notify_all();
    }
    if (next.joinable()) next.join();
  }

  template <class Body>
  void work(Member& member, const Body& body) {
    const int tiles = finished_.size();
    auto& [first, second] = member.spares;
    first.tile = second.tile = -1;
    std::unique_lock<std::mutex> lock(mutex_);
    while (true) {
      while (claimed_ < tiles && std::min(first.tile, second.tile) >= added_) changed_.wait(lock);
      if (claimed_ == tiles) return;
      const int tile = claimed_++;
      Spare& spare = first.tile < added_ ? first : second;
      if (tile != added_) spare.tile = tile;
      Floats& sums = tile == added_ ? total_ : spare.sums;
      lock.unlock();
      member.layout.arrays = {values_, flipped_, sums.reserve(summed_)};
      body(member.network, tile);
      lock.lock();
      finished_[tile] = &sums;
      if (tile == added_) add_finished(lock);
    }
  }

  void add_finished(std::unique_lock<std::mutex>& lock) {
    for (const int tiles = finished_.size(); added_ < tiles && finished_[added_]; added_++) {
      float *total = total_, *sums = *finished_[added_];
      if (sums == total) continue;
      lock.unlock();
      add_and_clear(total, sums, summed_);
      lock.lock();
    }
    changed_.notify_all();
  }

  float *weights_, *gradient_;
  Shape shape_;
  std::deque<Member> members_;
  Floats values_, flipped_, total_;
  size_t summed_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Floats*> finished_;
  int claimed_ = 0, added_ = 0;
  std::exception_ptr failure_;
};
