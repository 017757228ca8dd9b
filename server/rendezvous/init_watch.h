#pragma once

#include "server/rendezvous/job_log.h"

namespace sdrv::rendezvous {

/// Under --store server, names the hosts that keep the others waiting in init_process_group.
class InitWatch {
 public:
  InitWatch(Effects& effects, const JobLog& log, WorldSerial world)
      : effects_(effects), log_(log), world_(world) {}

  void Start(TimePoint now);
  void Stop() { next_look_ = kNever; }
  void OnTimer(const Roster& roster, TimePoint now);
  TimePoint NextDeadline() const { return next_look_; }

  /// Gives the hint for a script that sets MASTER_PORT itself, if that may lie behind `failure`.
  /// An unused store is no fault in itself: ranks may meet through a file, or not at all.
  void HintIfUnused(const pb::Failure& failure) const;

 private:
  Effects& effects_;
  const JobLog& log_;
  WorldSerial world_;
  TimePoint next_look_ = kNever;
  std::uint32_t arrived_ = 0;
  Reminder reminder_;
};

}  // namespace sdrv::rendezvous
