#include "server/daemon/lifetime.h"

#include <sys/wait.h>

namespace sdrv::server {
namespace {

/// For what no descriptor announces on every kernel: the parent's end, and the end of lingering.
constexpr Duration kTick = 200ms;

}  // namespace

Lifetime::Lifetime(const Options& options, SignalQueue& signals, pid_t child, Setup setup)
    : options_(options),
      signals_(signals),
      child_(child),
      parent_(options.parent ? InspectProcess(*options.parent) : std::nullopt),
      tick_(loop_, [this] { OnTick(); }),
      signal_subscription_(loop_.WhileReadable(signals.fd(), [this] { OnSignals(); })),
      server_(loop_, options, std::move(setup), [this] { StopIfDone(); }) {}

int Lifetime::Run() {
  if (options_.parent || options_.handover) tick_.CallBy(Clock::now());
  loop_.Run();
  return exit_status_;
}

void Lifetime::OnSignals() {
  while (const auto signal = signals_.Next()) {
    int status = 0;
    if (child_ != 0 && signal->number != SIGCHLD) {
      if (!signal->from_terminal) kill(child_, signal->number);  // The terminal told it already.
    } else if (child_ != 0 && waitpid(child_, &status, WNOHANG) == child_) {
      exit_status_ = ShellStatus(status);
      return loop_.Stop();
    } else if (signal->number != SIGCHLD && !IsWarningSignal(signal->number)) {
      // A job's signals reach its daemons too, while its trainers may be writing a checkpoint.
      if (!options_.detach && !options_.handover) return loop_.Stop();
      wants_to_end_ = true;
    }
  }
  StopIfDone();
}

void Lifetime::OnTick() {
  if (options_.parent) {
    const auto now = InspectProcess(*options_.parent);
    if (!parent_ || !now || now->zombie || now->start_ticks != parent_->start_ticks) {
      wants_to_end_ = true;
    }
  }
  // The member that started this server starts another if its world should need one.
  if (options_.handover) server_.DropWorldsThatMovedOn();
  tick_.CallBy(Clock::now() + kTick);
  StopIfDone();
}

void Lifetime::StopIfDone() {
  if (server_.stop_requested() || (wants_to_end_ && !server_.has_live_ranks()) ||
      (options_.handover && server_.idle())) {
    loop_.Stop();
  }
}

}  // namespace sdrv::server
