#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "server/rendezvous/job_log.h"

namespace sdrv::rendezvous {

/// Tells from heartbeats and connections who is here, away, silent or gone.
///
/// It counts its own sweeps and not the time, so that a server that was itself stopped for a while
/// blames nobody.
class PresenceWatch {
 public:
  /// Those whose presence has just changed. The caller removes the ones that are gone.
  struct Absences {
    std::vector<Member*> silent;
    std::vector<Member*> gone;
  };

  PresenceWatch(Effects& effects, Roster& roster, const JobLog& log, const pb::Join& founder,
                TimePoint now);

  /// The member has joined, come back or sent a heartbeat. True if it had been silent.
  bool OnHeard(Member& member);
  /// Tells the member that it was heard, and which interval to keep.
  void Answer(const Member& member) const;
  /// If it stays away, it is gone where it `closed` the connection, and otherwise silent.
  void OnDisconnect(Member& member, bool closed, TimePoint now);

  Absences Sweep(TimePoint now);
  TimePoint NextDeadline() const { return std::min(next_beat_, next_tick_); }
  Duration interval() const { return interval_; }
  TimePoint last_silence() const { return last_silence_; }

 private:
  struct Away {
    bool closed;
    std::size_t ticks = 0;
  };

  std::vector<Member*> CountHeartbeats();
  Absences CountTicks();
  void Silence(const std::vector<Member*>& members, const std::string& evidence, TimePoint now);

  Effects& effects_;
  Roster& roster_;
  const JobLog& log_;
  Duration interval_;
  TimePoint next_beat_;
  TimePoint next_tick_ = kNever;
  TimePoint last_silence_;
  std::unordered_map<std::string, Away> away_;  ///< By member id.
  std::vector<std::string> returned_hosts_;
};

}  // namespace sdrv::rendezvous
