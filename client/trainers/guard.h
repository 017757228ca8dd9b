#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "common/os/file.h"
#include "common/os/process.h"

namespace sdrv::client {

/// A process that stands where the trainers stand: a child of the supervisor, in a session of its
/// own. That gives it two jobs. If the supervisor is killed outright, it kills the trainers'
/// groups. And a signal that reaches it was sent to the whole tree, so the trainers have had that
/// already.
class Guard {
 public:
  explicit Guard(const SignalQueue& signals);
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard();

  void Protect(pid_t group) const { Tell(group); }
  void Forget(pid_t group) const { Tell(-group); }

  /// Readable when NextSignal has something; negative if the guard has died.
  int fd() const { return socket_.get(); }
  std::optional<int> NextSignal();
  /// Waits for the signals that have reached the guard by now, but that it has yet to report.
  std::vector<int> CatchUp();

 private:
  void Tell(pid_t word) const;

  Fd socket_;
};

}  // namespace sdrv::client
