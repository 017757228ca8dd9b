#pragma once

#include <string>
#include <vector>

#include "server/rendezvous/job_log.h"

namespace sdrv::rendezvous {

/// Tells from heartbeats which members have gone silent, and which have come back.
///
/// It counts its own sweeps and not the time, so that a server that was itself stopped for a while
/// blames nobody.
class Heartbeats {
 public:
  Heartbeats(Effects& effects, Roster& roster, const JobLog& log, const pb::Join& founder,
             TimePoint now);

  /// Tells the member which interval to keep, unless it knows.
  void Greet(const Member& member) const;
  /// True if the member had been silent.
  bool OnHeartbeat(Member& member);
  /// Returns those that have just gone silent.
  std::vector<Member*> Sweep(TimePoint now);

  TimePoint NextDeadline() const { return next_sweep_; }
  Duration patience() const { return interval_ * kMissedHeartbeats; }

 private:
  void Answer(const Member& member) const;

  Effects& effects_;
  Roster& roster_;
  const JobLog& log_;
  Duration interval_;
  TimePoint next_sweep_;
  std::vector<std::string> returned_;
};

}  // namespace sdrv::rendezvous
