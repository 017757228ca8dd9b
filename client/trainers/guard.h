#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>

#include "common/os/file.h"
#include "common/os/poll_set.h"
#include "common/os/process.h"

namespace sdrv::client {

/// A sibling of the trainers, in a session of its own. If the supervisor is killed outright, it
/// kills the trainers' process groups, and closes the control connection so that the server knows.
/// And a signal that reaches it was sent to the whole tree, so the trainers have had that already.
class Guard {
 public:
  /// If no process can be started, that costs a warning.
  explicit Guard(SignalQueue& signals);
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard();

  /// In a new trainer, lest the supervisor be killed before it has called Protect.
  void ProtectThisGroup() const;
  void Protect(pid_t group) { Tell(group); }
  void Forget(pid_t group) { Tell(-group); }

  /// Gives the guard a copy of the control connection, in place of any earlier; -1 for none.
  void Share(int connection);

  /// Asks for the signals that have reached the guard by now, but that it has yet to report.
  void CatchUp();
  bool caught_up() const { return unanswered_ == 0; }

  void AddTo(PollSet& poll_set, std::function<void(int)> on_signal);

 private:
  void Tell(pid_t word, Fd attached = {});
  void SendUnsent();

  Fd socket_;
  /// A guard that is stopped must not hold up the supervisor.
  std::deque<std::pair<pid_t, Fd>> unsent_;
  int unanswered_ = 0;
};

}  // namespace sdrv::client
