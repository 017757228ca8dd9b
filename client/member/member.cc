#include "client/member/member.h"

#include <algorithm>
#include <csignal>

#include "common/base/error.h"
#include "common/os/process.h"
#include "common/wire/failure.h"
#include "common/wire/handshake.h"
#include "common/wire/timing.h"
#include "common/wire/world_size.h"

namespace sdrv::client {
namespace {

/// A member that cannot run its command, in a world that needs it, has only bad news to bring.
constexpr Duration kPatienceWithObstacle = 3s;
/// A watcher holds the task's stderr, and with it srun.
constexpr Duration kPatienceForLastWord = 2s;
/// For a supervisor to which the server has nothing more to offer than the world's status.
constexpr int kHeartbeatsToGiveUp = 4 * kMissedHeartbeats;
/// A new server on the same host has taken over by then, and says so itself.
constexpr Duration kTimeToReplaceServer = 4s;
constexpr Duration kFirstReportDelay = 250ms;
constexpr Duration kLongestReportDelay = 1min;

/// How many may go unanswered before the start. If thousands left a slow server, it would have all
/// their handshakes to do again, and be slower still.
int HeartbeatsInRush(const pb::Join& join) {
  constexpr std::uint32_t kMembersPerHeartbeat = 100;
  const std::uint32_t members =
      std::max(join.launched(), join.terms().world_size() / std::max(join.rank_count(), 1U));
  return std::clamp(static_cast<int>(members / kMembersPerHeartbeat), kMissedHeartbeats,
                    kHeartbeatsToGiveUp);
}

/// Whether the world may go on after it has lost this member, or its trainers.
bool MayRecover(const pb::Join& join) {
  const pb::Terms& terms = join.terms();
  return terms.max_restarts() > 0 ||
         (terms.min_nodes() > 0 &&
          std::max(terms.max_nodes(), join.launched()) > terms.min_nodes());
}

}  // namespace

Member::Member(MemberEffects& effects, pb::Join join, pb::Layout layout, Duration grace,
               TimePoint now)
    : effects_(effects),
      join_(std::move(join)),
      layout_(std::move(layout)),
      grace_(grace),
      contact_(Duration(join_.heartbeat_ms()), now) {
  join_.set_revision(kRevision);
}

TimePoint Member::search_deadline() const {
  if (started()) return kNever;
  const Duration timeout(join_.timeout_ms());
  const std::uint32_t min_nodes = join_.terms().min_nodes();
  const bool is_hopeless =
      join_.has_obstacle() && (min_nodes == 0 || join_.launched() <= min_nodes);
  return contact_.last_heard() + (is_hopeless ? std::min(timeout, kPatienceWithObstacle) : timeout);
}

bool Member::terminated() const {
  return signalled_ && !IsWarningSignal(signalled_->first.signal());
}

void Member::OnConnected(std::uint32_t revision, bool reads_reports, TimePoint now) {
  if (started() && revision == 0) {  // Another server has the port, and would not understand.
    effects_.HangUp(false);
    return contact_.Abandon(now);
  }
  server_revision_ = revision;
  if (!started()) contact_.SetInterval(AssumedInterval(join_, revision), now);
  contact_.OnConnected(now);
  join_.set_reads_reports(reads_reports);
  pb::ClientMessage message;
  *message.mutable_join() = join_;
  if (started()) *message.mutable_join()->mutable_statement() = State(now);
  Send(message);
}

pb::Statement Member::State(TimePoint now) const {
  const auto age_ms = [now](TimePoint then) {
    return static_cast<std::uint64_t>(Elapsed(then, now).count());
  };
  pb::Statement statement;
  *statement.mutable_world() = *world_;
  statement.set_epoch(epoch_);
  if (next_electorate_.attempt() > 0) *statement.mutable_next() = next_electorate_;
  if (signalled_) {
    *statement.mutable_signalled() = signalled_->first;
    statement.mutable_signalled()->set_age_ms(age_ms(signalled_->second));
  }
  if (!share_) return statement;
  *statement.mutable_assignment() = share_->assignment;
  *statement.mutable_started() = share_->started;
  for (const auto& [ended, when] : share_->ended) {
    pb::RankEnded& aged = *statement.add_ended() = ended;
    aged.set_error_age_ms(ended.error_age_ms() + age_ms(when));
    if (ended.output().error().empty()) continue;
    aged.mutable_output()->set_error_age_ms(ended.output().error_age_ms() + age_ms(when));
  }
  if (share_->stop) *statement.mutable_stop() = *share_->stop;
  statement.set_idle(!busy());
  return statement;
}

void Member::OnMessage(const pb::ServerMessage& message, TimePoint now) {
  if (message.has_disowned()) {
    effects_.HangUp(false);
    return contact_.Abandon(now);
  }
  OnHeard(message, now);
  pb::ClientMessage reply;
  switch (message.kind_case()) {
    case pb::ServerMessage::kAskLayout:
      *reply.mutable_layout() = layout_;
      return Send(reply);
    case pb::ServerMessage::kAskPorts:
      *reply.mutable_ports() = effects_.Reserve(message.ask_ports().count());
      reply.mutable_ports()->set_attempt(message.ask_ports().attempt());
      return Send(reply);
    case pb::ServerMessage::kAskCheck:
      return OnAskedToCheck(message.ask_check().attempt());
    case pb::ServerMessage::kRollCall:
      return OnRollCall(message.roll_call());
    case pb::ServerMessage::kAskViews:
      return effects_.Look();
    case pb::ServerMessage::kAssignment:
      return OnAssignment(message.assignment(), now);
    case pb::ServerMessage::kStandby:
      world_ = message.standby().world();
      // A server of sdrv 0.1 does not say which attempt has started without us.
      if (!message.standby().has_world()) world_->set_attempt(UINT32_MAX);
      return;
    case pb::ServerMessage::kNotice:
      join_.set_last_notice(std::max(join_.last_notice(), message.notice().serial()));
      return effects_.Print(message.notice());
    case pb::ServerMessage::kStop:
      if (share_) share_->stop = message.stop();
      if (busy()) share_->escalation.RequestStop(message.stop().cause(), now);
      return;
    case pb::ServerMessage::kFinish:
      effects_.HangUp(false);
      return OnFinish(static_cast<int>(message.finish().exit_status()), now);
    case pb::ServerMessage::kHeartbeat:
      return contact_.SetInterval(Duration(message.heartbeat().interval_ms()), now);
    default:
      return;
  }
}

void Member::OnHeard(const pb::ServerMessage& message, TimePoint now) {
  if (message.has_gathering() && std::exchange(server_, Server::kCandidate) == Server::kUnknown) {
    // A world that has ended without us must not be brought back.
    if (started()) read_report_.Start(now - kFirstReportDelay, kFirstReportDelay);
  }
  if (message.has_heartbeat() || !started()) {
    server_ = message.heartbeat().no_majority() ? Server::kInMinority : Server::kLeader;
  }
  if (server_ == Server::kInMinority) {
    // The others have been gone for as long as it took the server to notice.
    last_led_ = std::min(last_led_, now - (contact_.interval() * kMissedHeartbeats));
    if (started() && read_report_.due() == kNever) read_report_.Start(now, kTimeToReturn);
  }
  if (server_ != Server::kLeader) return contact_.OnHeardWithoutLead(now);
  contact_.OnHeard(now);
  last_led_ = now;
  read_report_.Stop();
  const bool is_same_server = std::exchange(led_in_, epoch_) == epoch_;
  if (std::exchange(said_, Said::kNothing) != Said::kNothing && is_same_server && speaks() &&
      join_.supervised()) {
    Say(pb::Notice::WARNING, "the server answers again");
  }
}

void Member::OnRollCall(const pb::RollCall& call) {
  if (call.epoch() < epoch_) return;
  epoch_ = call.epoch();
  if (call.has_next()) next_electorate_ = call.next();
  pb::ClientMessage message;
  message.mutable_present()->set_epoch(epoch_);
  message.mutable_present()->set_serial(call.serial());
  Send(message);
}

void Member::Leave(bool for_leader, TimePoint now) {
  const bool deposes = for_leader && server_ == Server::kInMinority;
  if (deposes) {
    pb::ClientMessage message;
    message.mutable_moved();
    Send(message);
  }
  effects_.HangUp(!deposes);
  OnDisconnected(false, now);
}

void Member::OnAskedToCheck(std::uint32_t attempt) {
  if (std::exchange(check_attempt_, attempt) != attempt) {
    checked_.reset();
    effects_.StartCheck();
  } else if (checked_) {
    Send(*checked_);
  }
}

void Member::OnChecked(pb::Checked result) {
  result.set_attempt(check_attempt_.value_or(0));
  *checked_.emplace().mutable_checked() = std::move(result);
  Send(*checked_);
}

void Member::OnAssignment(const pb::Assignment& assignment, TimePoint now) {
  if (busy()) return;
  world_ = assignment.world();
  world_->set_attempt(assignment.attempt());
  share_ = {assignment, Escalation(grace_)};
  share_->assignment.mutable_world()->clear_history();
  if (terminated()) return OnTrainersGone(now);  // We are leaving, as the server will have heard.
  signalled_.reset();
  const std::vector<std::uint32_t> pids = effects_.Start(assignment);
  if (!join_.supervised()) return;
  share_->started.set_attempt(assignment.attempt());
  share_->started.mutable_pids()->Assign(pids.begin(), pids.end());
  pb::ClientMessage message;
  *message.mutable_started() = share_->started;
  Send(message);
}

void Member::OnFinish(int exit_status, TimePoint now) {
  contact_.Abandon(now);
  read_report_.Stop();
  // If the world has given up on trainers without asking them to end, their status is their own.
  if (!busy() || share_->escalation.requested()) world_status_ = exit_status;
  if (!busy()) exit_status_ = exit_status;
}

void Member::OnDisconnected(bool closed, TimePoint now) {
  contact_.OnDisconnected(closed, now);
  server_ = Server::kUnknown;
  if (!started()) return;
  if (server_revision_ == 0) return contact_.Abandon(now);
  if (read_report_.due() == kNever) read_report_.Start(now, kTimeToReturn);
}

void Member::OnRefused(TimePoint now) {
  // A server that has ended in good order has left its last word in the report.
  if (contact_.OnRefused(now)) read_report_.Start(now - kFirstReportDelay, kFirstReportDelay);
}

void Member::OnReport(const pb::WorldStatus& report, TimePoint now) {
  const bool knows_better = server_ >= Server::kInMinority && report.epoch() <= epoch_;
  if (knows_better || world_status_) return;
  // The world may have moved on to hosts that we have never been told of.
  if (report.attempt() > world_->attempt() && !report.successors().empty()) {
    *world_->mutable_successors() = report.successors();
  }
  const std::uint32_t attempt = busy() ? share_->assignment.attempt() : 0;
  if (busy() &&
      (report.attempt() > attempt || (report.attempt() == attempt && report.has_stop()))) {
    if (!share_->escalation.requested()) {
      Say(pb::Notice::WARNING,
          fmt::format("{} is cut off from the server, whose report says that attempt {} is over; "
                      "its trainers end now",
                      join_.host(), attempt));
    }
    share_->escalation.RequestStop(report.stop().cause(), now);
  }
  if (!report.has_exit_status()) return;
  if (report.exit_status() != 0 && join_.supervised() && !join_.log_name().empty()) {
    const pb::Failure& failure = report.first_failure();
    Say(pb::Notice::ERROR,
        (failure.blame() == pb::Failure::REQUESTED ? "" : "the world has failed: ") +
            DescribeFailure(failure));
  }
  effects_.HangUp(true);
  OnFinish(static_cast<int>(report.exit_status()), now);
}

void Member::OnRankEnded(pb::RankEnded ended, TimePoint now, bool by_itself) {
  SDRV_CHECK(busy() && share_->ended.size() < join_.rank_count());
  Share& share = *share_;
  ended.set_attempt(share.assignment.attempt());
  ended.set_role(join_.terms().role());
  ended.set_stopped(share.escalation.has_terminated() && !by_itself);
  if (ended.stopped() && ErrorOf(ended).empty() && !DiedForMemory(ended)) ended.clear_output();
  pb::ClientMessage message;
  *message.mutable_rank_ended() = ended;
  Send(message);

  const bool is_first_failure = IsFailure(ended) && !share.failure;
  if (is_first_failure) share.failure = ended;
  if (!is_first_failure) {  // Thousands of them would not fit a frame.
    ended.clear_traceback();
    if (ended.has_output()) ended.mutable_output()->clear_lines();
  }
  share.ended.emplace_back(std::move(ended), now);
  if (!join_.supervised()) {
    // A scheduler may kill a watcher at any moment now.
    if (is_first_failure && !contact_.connected() && !world_status_) SayOwnFailure();
    return;
  }
  if (is_first_failure && !join_.terms().continue_on_failure()) {
    share.escalation.RequestStop(pb::Stop::FAILURE, now);
  }
  if (share.ended.size() == join_.rank_count()) {
    share.escalation.OnLastRankEnded(share.failure && IsWarningSignal(share.failure->signal()),
                                     now);
  }
}

void Member::OnTrainersGone(TimePoint now) {
  share_->idle_since = now;
  pb::ClientMessage message;
  message.mutable_idle()->set_attempt(share_->assignment.attempt());
  Send(message);
  if (world_status_) exit_status_ = world_status_;
}

void Member::OnSignal(int signal, bool from_terminal, TimePoint now) {
  const bool is_warning = IsWarningSignal(signal);
  if (is_warning && !share_) return;
  pb::ClientMessage message;
  message.mutable_signalled()->set_signal(signal);
  message.mutable_signalled()->set_attempt(share_ ? share_->assignment.attempt() : 0);
  Send(message);
  if (!is_warning || !terminated()) signalled_ = {message.signalled(), now};

  const bool leaves = started() && IsLeave(signal, join_.terms());
  if (busy()) {
    share_->escalation.OnSignal(signal, from_terminal, now);
    if (leaves) share_->escalation.RequestStop(pb::Stop::FAILURE, now);
  } else if (!is_warning && !leaves) {
    exit_status_ = share_ && share_->failure ? OwnStatus() : kExitSignalBase + signal;
  }
}

void Member::OnViews(const pb::Views& views) {
  pb::ClientMessage message;
  *message.mutable_views() = views;
  Send(message);
}

void Member::Warn(const std::string& text) {
  if (!contact_.connected() || server_revision_ == 0) return Say(pb::Notice::WARNING, text);
  pb::ClientMessage message;
  message.mutable_warning()->set_text(text);
  Send(message);
}

void Member::OnTimer(TimePoint now) {
  Escalate(now);
  Beat(now);
  if (read_report_.Fire(now, kLongestReportDelay)) effects_.ReadReport(world_->report_path());
  if (now >= GiveUpAt()) return GiveUp();
  if (now >= RemarkAt()) RemarkOnAbsence(now);
}

TimePoint Member::NextDeadline() const {
  return std::min({busy() ? share_->escalation.NextDeadline() : kNever, contact_.next_heartbeat(),
                   read_report_.due(), GiveUpAt(), RemarkAt()});
}

void Member::Escalate(TimePoint now) {
  const Escalation::Step step = busy() ? share_->escalation.TakeDue(now) : Escalation::Step::kNone;
  if (step == Escalation::Step::kTerminate) effects_.Signal(SIGTERM);
  if (step == Escalation::Step::kKill) effects_.Signal(SIGKILL);
  if (step != Escalation::Step::kGiveUp) return;
  Say(pb::Notice::ERROR,
      fmt::format("a trainer on {} survives SIGKILL; the host may need a reboot", join_.host()));
  exit_status_ = world_status_.value_or(kExitFailure);
}

void Member::Beat(TimePoint now) {
  const int unanswered = contact_.TakeHeartbeat(now);
  if (unanswered < 0) return;
  if (unanswered == kMissedHeartbeats && started()) RemarkOnAbsence(now);
  // After a partition TCP may take minutes to try again, and a new connection takes moments. But a
  // server of sdrv 0.1 takes no member back, so there we hold on.
  const bool holds_on = started() && server_revision_ == 0;
  const int patience = started() ? kMissedHeartbeats : HeartbeatsInRush(join_);
  const bool is_silent =
      holds_on ? !busy() && unanswered >= kHeartbeatsToGiveUp : unanswered >= patience;
  if (is_silent || (unanswered > 0 && now >= search_deadline())) {
    effects_.HangUp(true);
    return OnDisconnected(false, now);
  }
  pb::ClientMessage message;
  message.mutable_heartbeat()->set_last_notice(join_.last_notice());
  if (share_ && (busy() || join_.has_progress_file())) {
    message.mutable_heartbeat()->set_quiet_ms(share_->quiet.count());
  }
  Send(message);
}

TimePoint Member::UnreplacedAt(Duration patience) const {
  if (contact_.ended_at() == kNever) return kNever;
  const bool may_be_replaced = world_->has_electorate() && !contact_.abandoned();
  return contact_.ended_at() + (may_be_replaced ? patience : 0ms);
}

TimePoint Member::RemarkAt() const {
  if (server_ == Server::kInMinority) return kNever;  // That server says so itself.
  if (!started() || world_status_ || contact_.lost_at() == kNever || said_ == Said::kEnded) {
    return kNever;
  }
  const TimePoint silent_at = contact_.lost_at() + (contact_.interval() * kMissedHeartbeats);
  return std::min(UnreplacedAt(kTimeToReplaceServer), said_ == Said::kNothing ? silent_at : kNever);
}

void Member::RemarkOnAbsence(TimePoint now) {
  const Said news = now >= UnreplacedAt(kTimeToReplaceServer) ? Said::kEnded : Said::kSilent;
  if (news <= said_) return;
  said_ = news;
  if (!speaks()) return;
  if (news == Said::kSilent) {
    Say(pb::Notice::WARNING,
        fmt::format("the server has been silent for {}, as seen from {}; {}",
                    FormatDuration(Elapsed(contact_.last_heard(), now)), join_.host(),
                    busy() ? "the trainers go on" : "waiting for it"));
  } else if (join_.supervised()) {
    Say(pb::Notice::WARNING,
        "lost the server; the trainers go on, but cannot be stopped or restarted as one");
  } else if (busy()) {
    Say(pb::Notice::WARNING,
        "lost the server; the trainers go on, but sdrv-ctl can no longer see or abort them");
  }
}

/// A member that runs nothing does not wait for its server for ever.
TimePoint Member::GiveUpAt() const {
  if (!started() || busy() || exit_status_) return kNever;
  const TimePoint idle_since = share_ ? share_->idle_since : TimePoint::min();
  if (!join_.supervised()) return std::min(contact_.ended_at(), idle_since + kPatienceForLastWord);
  if (contact_.lost_at() == kNever) return kNever;

  Duration patience = PatienceWithPartition(Duration(join_.timeout_ms()), contact_.interval());
  if (terminated() || (!spare() && share_->failure && !MayRecover(join_))) {
    patience = std::min(patience, contact_.interval() * kHeartbeatsToGiveUp);
  }
  const TimePoint out_of_patience = std::max(idle_since, contact_.lost_at()) + patience;
  if (terminated()) return std::min(contact_.ended_at(), out_of_patience);
  // With several successors, the other hosts can have a majority without the server's.
  if (world_->successors_size() > 1 && !contact_.abandoned()) return out_of_patience;
  const Duration for_new_server = contact_.interval() * kHeartbeatsToGiveUp;
  // A candidate on the old server's port is proof enough that that server has ended.
  if (server_ == Server::kCandidate && contact_.refused_at() != kNever) {
    return std::min(contact_.refused_at() + for_new_server, out_of_patience);
  }
  return std::min(UnreplacedAt(for_new_server), out_of_patience);
}

void Member::GiveUp() {
  exit_status_ = spare() ? 0 : OwnStatus();
  if (spare()) {
    Say(pb::Notice::WARNING, "lost the server, so this spare leaves");
  } else if (join_.supervised() && (share_->failure || (exit_status_ != 0 && speaks()))) {
    // The server may not have lived to say why we fail.
    SayOwnFailure();
    Say(pb::Notice::ERROR, "lost the server after a failure, so the world ends here");
  }
}

int Member::OwnStatus() const {
  if (share_->failure) return ExitStatusOf(ToFailure(*share_->failure, ""));
  const bool is_whole =
      share_->ended.size() == join_.rank_count() &&
      std::ranges::none_of(share_->ended, [](const auto& end) { return end.first.stopped(); });
  return is_whole ? 0 : kExitFailure;
}

void Member::SayOwnFailure() {
  if (!share_->failure) return;
  pb::Failure failure = ToFailure(*share_->failure, join_.host());
  failure.set_launcher(join_.node_launcher());
  Say(pb::Notice::ERROR, DescribeEnd(failure), join_.supervised() ? failure.traceback() : "");
}

void Member::Say(pb::Notice::Kind kind, const std::string& text, const std::string& detail) {
  pb::Notice notice;
  notice.set_kind(kind);
  notice.set_text(fmt::format("world {}: {}", join_.world_id(), text));
  notice.set_detail(detail);
  effects_.Print(notice);
}

void Member::Send(const pb::ClientMessage& message) {
  if (contact_.connected()) effects_.Send(message);
}

}  // namespace sdrv::client
