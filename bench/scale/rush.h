#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "bench/scale/played_member.h"
#include "client/plan/plan.h"

namespace sdrv::bench {

/// A world whose members all arrive in the same moment. Each has sdrv-client's own Member,
/// Connector and Link, and so its search, timeouts and heartbeats, but starts no trainers.
class Rush {
 public:
  Rush(PlayedWorld& world, std::uint16_t port);
  ~Rush();

  /// Returns the time from the first connect to the last assignment.
  Clock::duration Assemble();
  /// Freezes a member. Returns the time from its last heartbeat until another is told.
  Clock::duration SilenceOne();

  /// How many have been begun, which is one for each member at best.
  std::size_t connections() const { return connections_; }

 private:
  class Arrival;

  void Serve();

  PlayedWorld& world_;
  client::Plan plan_;
  Fd epoll_;
  std::set<std::pair<TimePoint, Arrival*>> timers_;
  std::vector<std::unique_ptr<Arrival>> arrivals_;
  std::size_t connections_ = 0;
  bool knows_of_silence_ = false;
};

}  // namespace sdrv::bench
