#pragma once

#include <cstdint>

#include "common/base/clock.h"

namespace sdrv::client {

/// What a member can tell of its server: whether it answers, since when it does not, and whether
/// it has ended. It also keeps the time for heartbeats.
class Contact {
 public:
  Contact(Duration interval, TimePoint now) : interval_(interval), last_heard_(now) {}

  void OnConnected(TimePoint now);
  void OnHeard(TimePoint now);
  /// A server that does not lead the world is worth staying with, but is no contact.
  void OnHeardWithoutLead(TimePoint now) {
    unanswered_ = 0;
    lost_at_ = std::min(lost_at_, now);
  }
  void SetInterval(Duration interval, TimePoint now);
  /// `closed` if the server closed the connection, as it does when its process ends.
  void OnDisconnected(bool closed, TimePoint now);
  /// The server's host has answered, but the server is not on its port. True if it is time to
  /// look for its report.
  bool OnRefused(TimePoint now);
  /// There is no point in looking for the server any more.
  void Abandon(TimePoint now);

  /// If a heartbeat is due, how many before it have had no answer; else -1. Counting beats and
  /// not time, a member that was itself stopped does not blame the server.
  int TakeHeartbeat(TimePoint now);
  TimePoint next_heartbeat() const { return next_heartbeat_; }

  bool connected() const { return next_heartbeat_ != kNever; }
  bool abandoned() const { return abandoned_; }
  Duration interval() const { return interval_; }
  TimePoint last_heard() const { return last_heard_; }
  /// Since when there has been no contact; never if there is.
  TimePoint lost_at() const { return lost_at_; }
  /// Since when its port has been closed; never if it is not.
  TimePoint refused_at() const { return refused_at_; }
  /// Since when it is fair to say that the server has ended; never if it is not.
  TimePoint ended_at() const { return ended_at_; }

 private:
  Duration interval_;
  TimePoint last_heard_;
  TimePoint next_heartbeat_ = kNever;
  int unanswered_ = 0;
  TimePoint lost_at_ = kNever;
  TimePoint refused_at_ = kNever;
  TimePoint ended_at_ = kNever;
  bool closed_ = false;
  bool abandoned_ = false;
};

}  // namespace sdrv::client
