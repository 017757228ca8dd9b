#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/plan/options.h"
#include "client/trainers/guard.h"
#include "client/trainers/output.h"
#include "client/trainers/trainers.h"
#include "common/os/process.h"

namespace sdrv::client {

/// --supervise: the trainers are our children, each leading a session and a process group.
class Supervisor : public Trainers {
 public:
  Supervisor(const Options& options, std::string world_id)
      : options_(options), world_id_(std::move(world_id)), guard_(signals_) {}

  std::vector<std::uint32_t> Start(const std::vector<Trainer>& trainers) override;
  void Signal(int signal) override;
  void AddTo(PollSet& poll_set, Member& member) override;

 private:
  struct Child {
    pid_t pid;
    std::uint32_t rank;
    std::string error_file;
    std::optional<int> wait_status;
    TimePoint report_at = kNever;
    bool reported = false;
  };

  /// Pairs the signals that we get with those that the guard gets, whichever comes first.
  struct Echo {
    bool ours;
    TimePoint expires;
  };

  pid_t Spawn(const Trainer& trainer, const Output& output, std::size_t index) const;
  void OnSignals(Member& member);
  void NoteEcho(int signal, bool ours, TimePoint now);
  void Reap(TimePoint now);
  /// Does what has come due, and returns when to call again.
  TimePoint DoWhatIsDue(Member& member, TimePoint now);

  const Options& options_;
  std::string world_id_;
  SignalQueue signals_;
  Guard guard_;
  std::optional<Output> output_;
  std::vector<Child> children_;  ///< Each until its whole group has gone.
  std::multimap<int, Echo> echoes_;
  bool stopping_ = false;
};

}  // namespace sdrv::client
