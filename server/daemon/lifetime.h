#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "common/os/process.h"
#include "server/daemon/server.h"

namespace sdrv::server {

/// Runs a server until its time is up, which depends on how it was started.
class Lifetime {
 public:
  /// `child` is the command of `-- CMD`, or 0.
  Lifetime(const Options& options, SignalQueue& signals, pid_t child, Setup setup);

  /// Returns the exit status.
  int Run();

 private:
  void OnSignals();
  void OnTick();
  void StopIfDone();

  const Options& options_;
  SignalQueue& signals_;
  pid_t child_;
  std::optional<ProcessInfo> parent_;
  bool wants_to_end_ = false;  ///< And will, once no rank lives.
  int exit_status_ = 0;

  EventLoop loop_;
  EventLoop::Timer tick_;
  EventLoop::Subscription signal_subscription_;
  Server server_;
};

}  // namespace sdrv::server
