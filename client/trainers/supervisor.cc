#include "client/trainers/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>

#include "client/frameworks/error_file.h"
#include "common/base/error.h"

namespace sdrv::client {
namespace {

/// How far apart the signals may be that a scheduler sends to each process of a tree.
constexpr Duration kTreeSkew = 250ms;
/// A group's last process is not always our child, so its end may come without a SIGCHLD.
constexpr Duration kGroupPollInterval = 100ms;

bool DiedOfJobSignal(int wait_status) {
  return WIFSIGNALED(wait_status) && std::ranges::count(kJobSignals, WTERMSIG(wait_status)) > 0;
}

}  // namespace

std::vector<std::uint32_t> Supervisor::Start(const std::vector<Trainer>& trainers) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  Output& output = output_.emplace(options_, world_id_, trainers);
  stopping_ = false;
  std::vector<std::uint32_t> pids;
  for (const Trainer& trainer : trainers) {
    const pid_t pid = Spawn(trainer, output, pids.size());
    children_.push_back({pid, trainer.rank, trainer.error_file});
    pids.push_back(static_cast<std::uint32_t>(pid));
  }
  output.CloseTrainerEnds();
  return pids;
}

pid_t Supervisor::Spawn(const Trainer& trainer, const Output& output, std::size_t index) const {
  const pid_t supervisor = getpid();
  const pid_t pid = Fork();
  if (pid != 0) return pid;
  // A session, since a mere group would be stopped as soon as it read from the terminal.
  setsid();
  guard_.Protect(getpid());
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor) _exit(kExitFailure);
  output.Attach(index);
  signals_.Restore();
  ExecOrExit(trainer.command, trainer.environment);
}

void Supervisor::Signal(int signal) {
  stopping_ = stopping_ || !IsWarningSignal(signal);
  for (const Child& child : children_) {
    // A warning would kill helpers, such as data loaders, that have no handler for it.
    const bool sent_to_group = !IsWarningSignal(signal) && kill(-child.pid, signal) == 0;
    if (!sent_to_group && !child.wait_status) kill(child.pid, signal);
  }
}

void Supervisor::AddTo(PollSet& poll_set, Member& member) {
  const TimePoint now = Clock::now();
  if (std::ranges::any_of(echoes_, [&](const auto& item) { return now >= item.second.expires; })) {
    // On a busy host its twin may have come in time and still be unread.
    OnSignals(member);
    for (const int signal : guard_.CatchUp()) NoteEcho(signal, false, Clock::now());
    poll_set.WakeBy(now);
  }
  poll_set.WakeBy(DoWhatIsDue(member, now));
  poll_set.Watch(signals_.fd(), POLLIN, [this, &member] { OnSignals(member); });
  poll_set.Watch(guard_.fd(), POLLIN, [this] {
    if (const auto signal = guard_.NextSignal()) NoteEcho(*signal, false, Clock::now());
  });
}

void Supervisor::OnSignals(Member& member) {
  const TimePoint now = Clock::now();
  while (const auto signal = signals_.Next()) {
    if (signal->number == SIGCHLD) continue;
    member.OnSignal(signal->number, signal->from_terminal, now);
    signal->from_terminal ? Signal(signal->number) : NoteEcho(signal->number, true, now);
  }
  Reap(now);
}

void Supervisor::NoteEcho(int signal, bool ours, TimePoint now) {
  const auto earlier = echoes_.find(signal);
  if (earlier != echoes_.end() && earlier->second.ours != ours) {
    echoes_.erase(earlier);
  } else {
    echoes_.emplace(signal, Echo{ours, now + kTreeSkew});
  }
}

void Supervisor::Reap(TimePoint now) {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto child = std::ranges::find(children_, pid, &Child::pid);
    if (child == children_.end()) continue;  // An orphan, or a helper of ours.
    child->wait_status = status;
    // If the scheduler is signalling the tree, we must hear of that before we call this a failure.
    child->report_at = !stopping_ && DiedOfJobSignal(status) ? now + kTreeSkew : now;
  }
}

TimePoint Supervisor::DoWhatIsDue(Member& member, TimePoint now) {
  TimePoint next = kNever;
  std::erase_if(echoes_, [&](const auto& item) {
    const auto& [signal, echo] = item;
    if (now < echo.expires) next = std::min(next, echo.expires);
    if (now >= echo.expires && echo.ours) Signal(signal);
    return now >= echo.expires;
  });
  for (Child& child : children_) {
    if (now < child.report_at) {
      next = std::min(next, child.report_at);
    } else if (!std::exchange(child.reported, true)) {
      member.OnRankEnded(DescribeEnd(child.rank, child.pid, child.wait_status, child.error_file),
                         now);
    }
  }
  std::erase_if(children_, [&](const Child& child) {
    const bool gone = child.reported && kill(-child.pid, 0) != 0;
    if (gone) guard_.Forget(child.pid);
    if (child.reported && !gone) next = std::min(next, now + kGroupPollInterval);
    return gone;
  });
  if (output_ && children_.empty()) {
    output_.reset();
    member.OnTrainersGone(now);
    return now;
  }
  return next;
}

}  // namespace sdrv::client
