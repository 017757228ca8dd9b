#include "client/trainers/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>

#include "common/base/error.h"
#include "common/wire/failure.h"

namespace sdrv::client {
namespace {

/// How far apart the signals may be that a scheduler sends to each process of a tree.
constexpr Duration kTreeSkew = 250ms;
/// A group's last process is not always our child, so its end may come without a SIGCHLD.
constexpr Duration kGroupPollInterval = 100ms;
constexpr Duration kPatienceWithGuard = 1s;
/// Keeps one attempt's output ahead of the next one's, unless a reader or a file holds it up.
constexpr Duration kPatienceWithOutput = 250ms;
constexpr Duration kPatienceWithOutputAfterSignal = 10s;

bool DiedOfJobSignal(int wait_status) {
  return WIFSIGNALED(wait_status) && std::ranges::count(kJobSignals, WTERMSIG(wait_status)) > 0;
}

}  // namespace

Supervisor::Supervisor(const Options& options, std::string world_id, SignalQueue& signals)
    : signals_(signals),
      guard_(signals),
      output_(options, std::move(world_id)),
      preloader_(options, guard_, std::bind_front(&Supervisor::Spawn, this)) {}

Supervisor::~Supervisor() {
  preloader_.Finish();
  output_.Finish();
  TimePoint deadline = told_to_end_ ? Clock::now() + kPatienceWithOutputAfterSignal : kNever;
  while (output_.busy() && Clock::now() < deadline) {
    PollSet poll_set;
    output_.AddTo(poll_set);
    poll_set.Watch(signals_.fd(), POLLIN, [&] {
      const auto signal = signals_.Next();
      if (signal && IsEndingSignal(signal->number)) deadline = Clock::now();
    });
    poll_set.WakeBy(deadline);
    poll_set.Wait();
  }
}

std::vector<std::uint32_t> Supervisor::Start(const std::vector<Trainer>& trainers) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  output_.Open(trainers);
  memory_.Start();
  FlushLog();
  echoes_.clear();  // A signal from before the start is not meant for these trainers.
  in_attempt_ = true;
  stopping_ = false;
  std::vector<std::uint32_t> pids;
  for (const Trainer& trainer : trainers) {
    const OutputEnds output = output_.EndsOf(pids.size());
    pid_t pid = preloader_.Release(pids.size(), trainer, output);
    try {
      if (pid == 0) {
        pid = Spawn(trainer, [&] {
          dup2(output[0], STDOUT_FILENO);
          dup2(output[1], STDERR_FILENO);
        });
      }
      guard_.Protect(pid);
      children_.push_back({pid, trainer.rank, trainer.error_file});
    } catch (const Error& error) {
      ends_.push_back({RankEnd(trainer.rank, error)});  // A restart may find room.
    }
    pids.push_back(static_cast<std::uint32_t>(pid));
  }
  output_.CloseTrainerEnds();
  return pids;
}

void Supervisor::Expect(const std::vector<Trainer>& forecast) {
  std::vector<pid_t> running;
  std::ranges::transform(children_, std::back_inserter(running), &Child::pid);
  preloader_.Expect(forecast, std::move(running));
}

pid_t Supervisor::Spawn(const Trainer& trainer, const std::function<void()>& in_child) const {
  const pid_t supervisor = getpid();
  const pid_t pid = Fork();
  if (pid != 0) return pid;
  // A session, since a mere group would be stopped as soon as it read from the terminal.
  setsid();
  guard_.ProtectThisGroup();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_PTRACER, supervisor);  // Yama would keep the py-spy that we start from reading it.
  if (getppid() != supervisor) _exit(kExitFailure);
  in_child();
  setrlimit(RLIMIT_NOFILE, &descriptor_limit_);
  signals_.Restore();
  ExecOrExit(trainer.command, trainer.environment);
}

void Supervisor::Signal(int signal) {
  stopping_ = stopping_ || !IsWarningSignal(signal);
  for (Child& child : children_) {
    child.signalled = child.signalled || (!child.wait_status && !IsWarningSignal(signal));
    // A warning would kill helpers, such as data loaders, that have no handler for it.
    const bool sent_to_group = !IsWarningSignal(signal) && kill(-child.pid, signal) == 0;
    if (!sent_to_group && !child.wait_status) kill(child.pid, signal);
    if (signal == SIGTERM) kill(-child.pid, SIGCONT);  // One that is stopped would wait for KILL.
  }
}

void Supervisor::AddTo(PollSet& poll_set, Member& member) {
  const TimePoint now = Clock::now();
  preloader_.Speak(member);
  ExpireEchoes(poll_set, member, now);
  ReportEnds(poll_set, member, now);
  EndAttempt(poll_set, member, now);
  poll_set.Watch(signals_.fd(), POLLIN, [this, &member] { OnSignals(member); });
  guard_.AddTo(poll_set, [this](int signal) {
    NoteEcho(signal, false, Clock::now());
    preloader_.OnSignalToAll(signal);
  });
  output_.AddTo(poll_set);
  preloader_.AddTo(poll_set);
}

void Supervisor::OnSignals(Member& member) {
  const TimePoint now = Clock::now();
  while (const auto signal = signals_.Next()) {
    if (signal->number == SIGCHLD) continue;
    told_to_end_ = told_to_end_ || IsEndingSignal(signal->number);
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
    if (child == children_.end()) {  // An orphan, or a helper of ours.
      if (preloader_.OnExit(pid, status) && ShellStatus(status) == kExitSignalBase + SIGKILL) {
        memory_.Discount();
      }
      continue;
    }
    child->wait_status = status;
    // If the scheduler is signalling the tree, we must hear of that before we call this a failure.
    child->report_at = !stopping_ && DiedOfJobSignal(status) ? now + kTreeSkew : now;
  }
}

void Supervisor::ExpireEchoes(PollSet& poll_set, Member& member, TimePoint now) {
  // On a busy host an echo's twin may have come in time and still be unread, here or in the guard.
  if (std::ranges::any_of(echoes_, [&](const auto& item) { return now >= item.second.expires; })) {
    OnSignals(member);
    poll_set.WakeBy(now);
  }
  for (auto item = echoes_.begin(); item != echoes_.end();) {
    auto& [signal, echo] = *item;
    if (echo.ours && now >= echo.expires && !std::exchange(echo.guard_asked, true)) {
      guard_.CatchUp();
      echo.expires = now + kPatienceWithGuard;
    }
    const bool expired = now >= echo.expires || (echo.guard_asked && guard_.caught_up());
    if (expired && echo.ours) Signal(signal);
    if (!expired) poll_set.WakeBy(echo.expires);
    item = expired ? echoes_.erase(item) : std::next(item);
  }
}

void Supervisor::ReportEnds(PollSet& poll_set, Member& member, TimePoint now) {
  for (Child& child : children_) {
    if (now < child.report_at) {
      poll_set.WakeBy(child.report_at);
    } else if (!std::exchange(child.reported, true)) {
      pb::RankEnded known;
      if (child.wait_status != 0) memory_.Explain(known);
      ends_.push_back(
          {RankEnd(child.rank, child.pid, child.wait_status, child.error_file, std::move(known)),
           !child.signalled && !DiedOfJobSignal(*child.wait_status)});
    }
  }
  for (; !ends_.empty(); ends_.pop_front()) {
    auto ended = ends_.front().news.Take(poll_set);
    if (!ended) break;
    const bool has_finished = ends_.front().by_itself && !IsFailure(*ended);
    if (!has_finished && !output_.Explain(*ended, poll_set)) break;
    member.OnRankEnded(*std::move(ended), now, ends_.front().by_itself);
    poll_set.WakeBy(now);
  }
}

void Supervisor::EndAttempt(PollSet& poll_set, Member& member, TimePoint now) {
  std::erase_if(children_, [&](const Child& child) {
    const bool gone = child.reported && kill(-child.pid, 0) != 0;
    if (gone) guard_.Forget(child.pid);
    if (child.reported && !gone) poll_set.WakeBy(now + kGroupPollInterval);
    return gone;
  });
  if (!in_attempt_ || !children_.empty() || !ends_.empty()) return;
  if (output_due_ == kNever) {
    output_.Finish();
    output_due_ = now + kPatienceWithOutput;
  }
  if (output_.busy() && now < output_due_) return poll_set.WakeBy(output_due_);
  in_attempt_ = false;
  output_due_ = kNever;
  member.OnTrainersGone(now);
  poll_set.WakeBy(now);
}

}  // namespace sdrv::client
