#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "common/base/environment.h"
#include "common/os/file.h"

// --detach: whom the server lives for, and the shell code that it prints.
namespace sdrv::server {

/// `eval` hides an exit status, so the code itself must fail.
inline constexpr std::string_view kFailureCode = "unset SDRV_RDZV SDRV_RDZV_JOB; false\n";

/// The batch script if we descend from it, or else the shell that ran us.
pid_t FindCaller(const Environment& environment);

std::string SuccessCode(std::string_view endpoint, std::string_view job_id, pid_t shell);

/// Makes a daemon. The process that the caller started waits until that is ready, and exits.
class Daemon {
 public:
  /// Returns in the daemon, which still has the caller's stdio. If it exits early, the caller gets
  /// its status.
  Daemon();
  /// Prints `code`, and lets go of the caller.
  void Ready(std::string_view code);

 private:
  Fd ready_;
};

}  // namespace sdrv::server
