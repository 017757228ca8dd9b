#pragma once

#include <csignal>
#include <string>

#include "proto/member.pb.h"
#include "proto/status.pb.h"

// A rank's failure, in the words that the job's log and sdrv-ctl share.
namespace sdrv {

/// An unknown status is none, nor is the end of a rank that sdrv stopped.
inline bool IsFailure(const pb::RankEnded& ended) {
  return !ended.stopped() && (ended.has_signal() || ended.exit_code() != 0);
}

/// Whether `signal` only takes the member that gets it out of its world.
inline bool IsLeave(int signal, const pb::Terms& terms) {
  return signal == SIGTERM && terms.preemptible();
}

/// Leaves out the time and the traceback.
pb::Failure ToFailure(const pb::RankEnded& ended, const std::string& host);

/// "rank 3 on node2 (pid 4711) exited with status 1, at 2031-05-04 17:03:59".
std::string DescribeFailure(const pb::Failure& failure);

/// As a shell would report it; 1 if the failure has no status.
int ExitStatusOf(const pb::Failure& failure);

}  // namespace sdrv
