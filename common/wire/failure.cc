#include "common/wire/failure.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace sdrv {

pb::Failure ToFailure(const pb::RankEnded& ended, const std::string& host) {
  pb::Failure failure;
  failure.set_rank(ended.rank());
  failure.set_host(host);
  failure.set_pid(ended.pid());
  failure.set_attempt(ended.attempt());
  std::string reason = "raised an error";
  if (!ended.stopped() && ended.has_signal()) {
    failure.set_signal(ended.signal());
    reason = fmt::format("was killed by {}", SignalName(ended.signal()));
  } else if (!ended.stopped()) {
    failure.set_exit_code(ended.exit_code());
    reason = fmt::format("exited with status {}", ended.exit_code());
  }
  if (!ended.error().empty()) reason += fmt::format(" ({})", Abridged(ended.error(), 300));
  failure.set_reason(reason);
  return failure;
}

std::string DescribeFailure(const pb::Failure& failure) {
  if (!failure.has_rank()) return failure.reason();
  const bool maybe_innocent = failure.signal() == SIGTERM;
  return fmt::format("rank {} on {} (pid {}) {}, at {}{}", failure.rank(), failure.host(),
                     failure.pid(), failure.reason(), FormatTime(failure.time_ms()),
                     maybe_innocent ? "; was the job cancelled, or out of time?" : "");
}

int ExitStatusOf(const pb::Failure& failure) {
  if (failure.has_signal()) return kExitSignalBase + (failure.signal() % kExitSignalBase);
  return failure.exit_code() != 0 ? failure.exit_code() : kExitFailure;
}

}  // namespace sdrv
