#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "common/base/environment.h"

// --detach: whom the server lives for, and the shell code that it prints.
namespace sdrv::server {

/// `eval` hides an exit status, so the code itself must fail.
inline constexpr std::string_view kFailureCode = "unset SDRV_RDZV SDRV_RDZV_JOB; false\n";

/// The batch script if we descend from it, or else the shell that ran us.
pid_t FindCaller(const Environment& environment);

std::string SuccessCode(std::string_view endpoint, std::string_view job_id, pid_t shell);

/// Prints `code` and exits in the calling process. Returns in a daemon that has none of its stdio.
void Daemonize(std::string_view code);

}  // namespace sdrv::server
