#include "client/member/member.h"

#include <algorithm>
#include <csignal>

#include "common/base/error.h"
#include "common/os/process.h"
#include "common/wire/failure.h"

namespace sdrv::client {
namespace {

/// A member that cannot run its command has only bad news to bring.
constexpr Duration kPatienceWithObstacle = 3s;
/// A watcher holds the task's stderr, and with it srun.
constexpr Duration kPatienceForLastWord = 2s;
/// A supervisor with nothing to do waits out a short partition, but not a dead server.
constexpr int kHeartbeatsToGiveUp = 4 * kMissedHeartbeats;
/// The scheduler signals all tasks at nearly the same time.
constexpr Duration kSignalSkew = 1s;
/// After USR1 or USR2 a job may go on, so a later failure must still be able to end it.
constexpr Duration kCheckpointTime = 15min;
constexpr Duration kPatienceAfterKill = 30s;

}  // namespace

Member::Member(MemberEffects& effects, pb::Join join, pb::Layout layout, Duration grace,
               TimePoint now)
    : effects_(effects),
      join_(std::move(join)),
      layout_(std::move(layout)),
      grace_(grace),
      last_heard_(now),
      heartbeat_interval_(join_.heartbeat_ms()) {}

TimePoint Member::search_deadline() const {
  const Duration timeout(join_.timeout_ms());
  return last_heard_ + (join_.has_obstacle() ? std::min(timeout, kPatienceWithObstacle) : timeout);
}

void Member::OnConnected(TimePoint now) {
  connected_ = true;
  last_heard_ = now;
  unanswered_heartbeats_ = 0;
  next_heartbeat_ = now + heartbeat_interval_;
  pb::ClientMessage message;
  *message.mutable_join() = join_;
  Send(message);
}

void Member::OnMessage(const pb::ServerMessage& message, TimePoint now) {
  last_heard_ = now;
  unanswered_heartbeats_ = 0;
  pb::ClientMessage reply;
  switch (message.kind_case()) {
    case pb::ServerMessage::kAskLayout:
      *reply.mutable_layout() = layout_;
      return Send(reply);
    case pb::ServerMessage::kAskPorts:
      *reply.mutable_ports() = effects_.Reserve(message.ask_ports().count());
      reply.mutable_ports()->set_attempt(message.ask_ports().attempt());
      return Send(reply);
    case pb::ServerMessage::kAssignment:
      return OnAssignment(message.assignment());
    case pb::ServerMessage::kStandby:
      started_ = spare_ = true;
      speaks_ = false;
      return;
    case pb::ServerMessage::kNotice:
      return effects_.Print(message.notice());
    case pb::ServerMessage::kStop:
      return StopTrainers(message.stop().cause(), now);
    case pb::ServerMessage::kFinish:
      verdict_ = static_cast<int>(message.finish().exit_status());
      connected_ = false;
      effects_.HangUp();
      StopTrainers(pb::Stop::FAILURE, now);
      return ExitIfDone();
    case pb::ServerMessage::kHeartbeat:
      heartbeat_interval_ =
          std::clamp(Duration(message.heartbeat().interval_ms()), 10ms, kMaxDuration);
      next_heartbeat_ = std::min(next_heartbeat_, now + heartbeat_interval_);
      return;
    default:
      return;
  }
}

void Member::OnAssignment(const pb::Assignment& assignment) {
  if (busy_) return;
  started_ = busy_ = true;
  spare_ = terminated_ = killed_ = cut_short_ = false;
  own_failure_.reset();
  attempt_ = assignment.attempt();
  speaks_ = assignment.speaks();
  running_ = join_.rank_count();
  const std::vector<std::uint32_t> pids = effects_.Start(assignment);
  if (!join_.supervised()) return;
  pb::ClientMessage message;
  message.mutable_started()->set_attempt(assignment.attempt());
  message.mutable_started()->mutable_pids()->Assign(pids.begin(), pids.end());
  Send(message);
}

void Member::OnDisconnected() {
  connected_ = false;
  if (!started_) return;
  if (join_.supervised() && busy_ && speaks_) {
    Say(pb::Notice::WARNING,
        "lost the server; the trainers go on, but cannot be stopped or restarted as one");
  }
  if (spare_) {
    Say(pb::Notice::WARNING, "lost the server, so this spare leaves");
  } else if (join_.supervised() && (own_failure_ || (cut_short_ && speaks_))) {
    // The server may not have lived to say why we fail.
    SayOwnFailure();
    Say(pb::Notice::ERROR, "lost the server after a failure, so the world ends here");
  }
  ExitIfDone();
}

void Member::OnRankEnded(pb::RankEnded ended, TimePoint now) {
  SDRV_CHECK(running_ > 0);
  ended.set_attempt(attempt_);
  ended.set_stopped(terminated_);
  cut_short_ = cut_short_ || terminated_;
  pb::ClientMessage message;
  *message.mutable_rank_ended() = ended;
  Send(message);

  if (IsFailure(ended) && !own_failure_) {
    own_failure_ = ended;
    if (!connected_ && !verdict_) SayOwnFailure();
    if (!join_.terms().continue_on_failure() && join_.supervised()) {
      StopTrainers(pb::Stop::FAILURE, now);
    }
  }
  if (--running_ > 0 || !join_.supervised()) return;
  // What the trainers leave behind would hold GPUs and ports. A warning no longer protects it,
  // unless the warning killed a wrapper script: then it may be the real trainer, saving its work.
  const bool wrapper_may_have_died = own_failure_ && IsWarningSignal(own_failure_->signal());
  if (leave_alone_until_ != kNever && !wrapper_may_have_died) leave_alone_until_.reset();
  StopTrainers(pb::Stop::FAILURE, now);
}

void Member::OnTrainersGone(TimePoint now) {
  busy_ = false;
  terminate_at_ = kill_at_ = kNever;
  pb::ClientMessage message;
  message.mutable_idle()->set_attempt(attempt_);
  Send(message);
  if (!join_.supervised()) give_up_at_ = now + kPatienceForLastWord;
  ExitIfDone();
}

void Member::OnSignal(int signal, bool from_terminal, TimePoint now) {
  pb::ClientMessage message;
  message.mutable_signalled();
  Send(message);
  if (IsWarningSignal(signal)) {
    if (leave_alone_until_ != kNever) leave_alone_until_ = now + kCheckpointTime;
  } else {
    leave_alone_until_ = kNever;
    if (!busy_) {
      exit_status_ =
          own_failure_ ? ExitStatusOf(ToFailure(*own_failure_, "")) : kExitSignalBase + signal;
    }
  }
  if (aborted_ || !busy_) return;
  if (terminate_at_ != kNever) terminate_at_ = *leave_alone_until_;
  // The scheduler has its own KILL. A person at a terminal has only us.
  kill_at_ = from_terminal ? std::min(kill_at_, now + grace_) : kNever;
}

void Member::StopTrainers(pb::Stop::Cause cause, TimePoint now) {
  if (!busy_) return;
  if (cause == pb::Stop::ABORT) {
    aborted_ = true;
    if (terminated_) kill_at_ = std::min(kill_at_, now + grace_);
  }
  if (terminated_) return;
  TimePoint when = cause == pb::Stop::SIGNAL ? now + kSignalSkew : now;
  if (leave_alone_until_ && !aborted_) when = std::max(when, *leave_alone_until_);
  terminate_at_ = std::min(terminate_at_, when);
}

void Member::OnTimer(TimePoint now) {
  if (now >= terminate_at_) {
    terminate_at_ = kNever;
    terminated_ = true;
    kill_at_ = std::min(kill_at_, now + grace_);
    effects_.Signal(SIGTERM);
  } else if (now >= kill_at_ && !killed_) {
    killed_ = true;
    kill_at_ = now + kPatienceAfterKill;
    effects_.Signal(SIGKILL);
  } else if (now >= kill_at_) {
    Say(pb::Notice::ERROR,
        fmt::format("a trainer on {} survives SIGKILL; the host may need a reboot", join_.host()));
    exit_status_ = verdict_.value_or(kExitFailure);
  }
  if (connected_ && now >= next_heartbeat_) OnHeartbeatDue(now);
  if (connected_ && now >= give_up_at_) {
    effects_.HangUp();
    OnDisconnected();
  }
}

void Member::OnHeartbeatDue(TimePoint now) {
  // Counting beats and not time, a member that was itself stopped does not blame the server.
  const int unanswered = unanswered_heartbeats_++;
  const bool out_of_patience =
      started_ ? !busy_ && unanswered >= kHeartbeatsToGiveUp
               : unanswered >= kMissedHeartbeats || (unanswered > 0 && now >= search_deadline());
  if (out_of_patience) {
    effects_.HangUp();
    return OnDisconnected();
  }
  if (unanswered == kMissedHeartbeats && speaks_) {
    Say(pb::Notice::WARNING,
        fmt::format("the server has been silent for {}, as seen from {}; the trainers go on",
                    FormatDuration(Elapsed(last_heard_, now)), join_.host()));
  }
  next_heartbeat_ = now + heartbeat_interval_;
  pb::ClientMessage message;
  message.mutable_heartbeat();
  Send(message);
}

TimePoint Member::NextDeadline() const {
  return std::min(
      {terminate_at_, kill_at_, connected_ ? std::min(next_heartbeat_, give_up_at_) : kNever});
}

void Member::ExitIfDone() {
  if (busy_ || connected_) return;
  if (verdict_ || spare_) {
    exit_status_ = verdict_.value_or(0);
  } else if (own_failure_) {
    exit_status_ = ExitStatusOf(ToFailure(*own_failure_, ""));
  } else {
    exit_status_ = cut_short_ ? kExitFailure : 0;
  }
}

void Member::SayOwnFailure() {
  if (!own_failure_) return;
  Say(pb::Notice::ERROR,
      fmt::format("rank {} on {} (pid {}) {}", own_failure_->rank(), join_.host(),
                  own_failure_->pid(), ToFailure(*own_failure_, "").reason()),
      join_.supervised() ? own_failure_->traceback() : "");
}

void Member::Say(pb::Notice::Kind kind, const std::string& text, const std::string& detail) {
  pb::Notice notice;
  notice.set_kind(kind);
  notice.set_text(fmt::format("world {}: {}", join_.world_id(), text));
  notice.set_detail(detail);
  effects_.Print(notice);
}

void Member::Send(const pb::ClientMessage& message) {
  if (connected_) effects_.Send(message);
}

}  // namespace sdrv::client
