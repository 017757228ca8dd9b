#pragma once

#include <functional>
#include <vector>

#include "tests/unit/simulation/timeline.h"

namespace sdrv::simulation {

/// The trainers of one attempt, as they depend on each other: none works until all have started,
/// and none can finish once another has died.
class ProcessGroup {
 public:
  struct Peer {
    Timeline::Event on_formed;
    Timeline::Event on_broken;
  };

  void Join(std::uint32_t world_size, Peer peer) {
    size_ = world_size;
    if (broken_) peer.on_broken();
    peers_.push_back(std::move(peer));
    if (!formed() || broken_) return;
    for (const Peer& each : peers_) each.on_formed();
  }

  void Break() {
    if (std::exchange(broken_, true)) return;
    for (const Peer& each : peers_) each.on_broken();
  }

  void OnExitedWell(bool has_finished) {
    ++exited_well_;
    finished_ += has_finished ? 1 : 0;
  }

  bool formed() const { return peers_.size() == size_; }
  bool broken() const { return broken_; }
  bool all_exited_well() const { return size_ > 0 && exited_well_ == size_; }
  /// A trainer that is asked to leave may exit with status 0, and yet not have finished.
  bool finished() const { return size_ > 0 && finished_ == size_; }

 private:
  std::vector<Peer> peers_;
  std::uint32_t size_ = 0;
  std::uint32_t exited_well_ = 0;
  std::uint32_t finished_ = 0;
  bool broken_ = false;
};

}  // namespace sdrv::simulation
