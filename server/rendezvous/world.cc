#include "server/rendezvous/world.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/os/log.h"
#include "common/wire/failure.h"
#include "server/rendezvous/terms.h"

namespace sdrv::rendezvous {
namespace {

constexpr std::size_t kMaxWarnings = 5;
constexpr const char* kSignalled = "not restarting: the job has been signalled";

void NotePids(Member& member, const pb::Started& started) {
  auto pid = started.pids().begin();
  for (Rank& rank : member.ranks) {
    if (pid != started.pids().end()) rank.pid = *pid++;
  }
}

/// Gives that state to the ranks that were still running. False if there were none.
bool WriteOffRanks(Member& member, pb::State state) {
  bool any = false;
  for (Rank& rank : member.ranks) {
    if (rank.state != pb::STATE_RUNNING) continue;
    rank.state = state;
    any = true;
  }
  return any;
}

bool HasFinished(const Member* member) {
  return std::ranges::all_of(member->ranks,
                             [](const Rank& rank) { return rank.state == pb::STATE_FINISHED; });
}

}  // namespace

World::World(Effects& effects, WorldSerial serial, const pb::Join& founder, TimePoint now)
    : effects_(effects),
      serial_(serial),
      founder_(founder),
      log_(effects, roster_, founder.world_id()),
      heartbeats_(effects, roster_, log_, founder, now),
      failures_(effects, log_),
      init_watch_(effects, log_, serial),
      latecomers_(ExpectedMembers(founder)),
      created_at_(now) {
  BeginGathering(now);
}

void World::OnMessage(ConnectionId from, const pb::ClientMessage& message, TimePoint now) {
  Member* const member = roster_.ByConnection(from);
  if (member == nullptr || over()) return;
  // What a member says of an attempt that has been replaced changes nothing.
  const auto current = [&](const auto& report) {
    return member->seated && member->busy && !assembling() && report.attempt() == attempt_;
  };
  switch (message.kind_case()) {
    case pb::ClientMessage::kLayout:
      layout_ = message.layout();
      layout_source_ = 0;
      break;
    case pb::ClientMessage::kPorts:
      OnPorts(*member, message.ports(), now);
      break;
    case pb::ClientMessage::kStarted:
      if (current(message.started())) NotePids(*member, message.started());
      break;
    case pb::ClientMessage::kRankEnded:
      if (current(message.rank_ended())) OnRankEnded(*member, message.rank_ended(), now);
      break;
    case pb::ClientMessage::kIdle:
      if (message.idle().attempt() == member->assignment.attempt()) OnIdle(*member, now);
      break;
    case pb::ClientMessage::kSignalled:
      OnSignalled(*member, now);
      break;
    case pb::ClientMessage::kHeartbeat:
      if (!heartbeats_.OnHeartbeat(*member)) break;
      if (phase_ == Phase::kGathering) TryToSeat(now);
      if (phase_ == Phase::kRunning) ConsiderGrowing(now);
      break;
    default:
      break;
  }
}

void World::OnDisconnect(ConnectionId from, TimePoint now) {
  if (Member* const member = roster_.ByConnection(from); member != nullptr && !over()) {
    Drop(*member, now);
  }
}

void World::Drop(Member& member, TimePoint now) {
  if (layout_source_ == member.connection) layout_source_.reset();
  if (started()) latecomers_.CrossOff(member.join);
  // A supervisor's trainers die with it. A watcher's do not, so its loss is no failure.
  const bool lost_ranks = member.seated && member.busy &&
                          WriteOffRanks(member, supervised_ ? pb::STATE_FAILED : pb::STATE_UNKNOWN);
  const bool was_awaited =
      phase_ == Phase::kRunning || (phase_ == Phase::kStopping && !member.silent);
  const bool is_failure = lost_ranks && supervised_ && was_awaited;
  if (lost_ranks && !supervised_) ranks_may_live_ = true;
  if (is_failure) failures_.OnMemberLost(member, "was lost with its host or its supervisor", now);
  roster_.Disconnect(member);
  AskForLayout();

  if (!assembling()) {
    if (is_failure) OnFailure();
    return ConcludeIfQuiet(now);
  }
  phase_ = Phase::kGathering;
  if (roster_.connected_count() > 0) return TryToSeat(now);
  // Whoever comes next starts afresh, so no latecomers are expected.
  Blame("all members left before the world was complete", now);
  End(kExitFailure, now);
}

void World::OnSignalled(const Member& member, TimePoint now) {
  if (!member.seated) return;
  signalled_ = true;
  if (assembling()) Fail(std::max(failures_.exit_status(), kExitFailure), kSignalled, now);
}

void World::OnRankEnded(Member& member, const pb::RankEnded& ended, TimePoint now) {
  const std::uint32_t offset = ended.rank() - member.assignment.first_rank();
  if (offset >= member.ranks.size() || member.ranks[offset].state != pb::STATE_RUNNING) return;
  Rank& rank = member.ranks[offset];
  if (ended.has_exit_code()) rank.exit_code = ended.exit_code();
  if (ended.has_signal()) rank.signal = ended.signal();
  rank.state = rank.exit_code == 0 ? pb::STATE_FINISHED : pb::STATE_UNKNOWN;
  if (ended.stopped()) rank.state = pb::STATE_STOPPED;
  if (IsFailure(ended)) rank.state = pb::STATE_FAILED;

  const bool is_first = !failures_.culprit();
  failures_.OnRankEnded(member, ended, now);
  if (is_first && failures_.culprit()) OnFailure();
}

void World::OnFailure() {
  if (phase_ != Phase::kRunning) return;
  if (supervised_ && !terms().continue_on_failure()) {
    BeginStopping(signalled_ ? pb::Stop::SIGNAL : pb::Stop::FAILURE);
  } else {
    failures_.Announce();  // At once: the scheduler may be about to kill everybody.
  }
  effects_.Record(Status(false));
}

void World::OnIdle(Member& member, TimePoint now) {
  roster_.SetBusy(member, false);
  if (phase_ == Phase::kGathering) return TryToSeat(now);
  if (phase_ == Phase::kReserving) return;

  const ConnectionId connection = member.connection;
  ConcludeIfQuiet(now);
  if (!supervised_ && member.seated && !over()) {
    SendFinish(effects_, connection, failures_.exit_status());
    roster_.Disconnect(member);
  } else if (phase_ == Phase::kRunning) {
    ConsiderGrowing(now);
  }
}

void World::OnSilence(const std::vector<Member*>& members, TimePoint now) {
  if (!started()) {
    // Their places are free again. If they come back, they join anew.
    std::vector<ConnectionId> connections;
    std::ranges::transform(members, std::back_inserter(connections), &Member::connection);
    for (const ConnectionId connection : connections) {
      effects_.Disconnect(connection);
      OnDisconnect(connection, now);
    }
    return;
  }
  if (assembling()) {
    phase_ = Phase::kGathering;
    return TryToSeat(now);
  }
  // Silence alone ends a world only if it can then go on without them.
  const auto responsive = std::ranges::count_if(roster_.members(), &Member::responsive);
  const bool replaceable =
      supervised_ && !signalled_ && SizedInNodes(founder_) && responsive >= terms().min_nodes();
  for (const Member* member : members) {
    if (!member->seated || !member->busy || !replaceable) continue;
    failures_.OnMemberLost(*member, "went silent", now);
    OnFailure();
  }
  ConcludeIfQuiet(now);
}

void World::BeginStopping(pb::Stop::Cause cause) {
  phase_ = Phase::kStopping;
  seat_at_ = kNever;
  init_watch_.Stop();
  pb::ServerMessage message;
  message.mutable_stop()->set_cause(cause);
  for (const Member& member : roster_.members()) {
    if (member.busy) effects_.Send(member.connection, message);
  }
}

void World::ConcludeIfQuiet(TimePoint now) {
  // When stopping, a silent member is not waited for: it has its Stop to read if it comes back.
  if ((phase_ == Phase::kStopping ? roster_.heard_busy_seats() : roster_.busy_seats()) > 0) return;
  failures_.Close();
  const bool failed = failures_.culprit().has_value();
  const bool interrupted = regrouping_ && !std::ranges::all_of(roster_.seats(), HasFinished);
  if (failed && !aborted_ && store_port_ != 0) init_watch_.HintIfUnused();
  const bool may_restart = supervised_ && !aborted_ && !signalled_;
  if ((failed || interrupted) && may_restart && Restart(now)) return;
  if (interrupted && !failed) {
    Blame(signalled_ ? kSignalled
                     : "the ranks were stopped so that the world could grow, but too few nodes are "
                       "left to start again",
          now);
  }
  End(failures_.exit_status(), now);
  // A spare that is late must not wait for a world of its own.
  if (closed() && SizedInNodes(founder_)) ExpectLatecomers();
}

void World::CloseStore() {
  init_watch_.Stop();
  if (std::exchange(store_port_, 0) != 0) effects_.CloseStore(serial_, ranks_may_live_);
}

void World::Abort(const std::string& reason, TimePoint now) {
  if (over()) return;
  if (assembling()) return Fail(kExitFailure, reason, now);
  aborted_ = true;
  Blame(reason, now);
  BeginStopping(pb::Stop::ABORT);
  effects_.Record(Status(false));
  ConcludeIfQuiet(now);
}

void World::Warn(const std::string& text) {
  if (said_once_.size() < kMaxWarnings && said_once_.insert(text).second) {
    log_.Say(pb::Notice::WARNING, text);
  }
}

void World::Blame(const std::string& reason, TimePoint now, Member* speaker) {
  failures_.OnOtherFailure(reason, attempt_, now);
  log_.Say(pb::Notice::ERROR, reason, "", speaker);
}

void World::Fail(int exit_status, const std::string& reason, TimePoint now, Member* speaker) {
  Blame(reason, now, speaker);
  End(exit_status, now);
  if (closed() || speaker != nullptr) ExpectLatecomers();
}

void World::End(int exit_status, TimePoint now) {
  if (assembling()) last_attendance_ = Status(true);
  phase_ = Phase::kOver;
  exit_status_ = exit_status;
  ended_at_ = now;
  CloseStore();
  for (const Member& member : roster_.members()) {
    latecomers_.CrossOff(member.join);
    if (member.connected()) SendFinish(effects_, member.connection, exit_status);
  }
  Logf(Level::kInfo, "world {}: ended with status {}", founder_.world_id(), exit_status);
  effects_.Record(Status(false));
}

void World::OnTimer(TimePoint now) {
  if (over()) return;
  failures_.OnTimer(now);
  init_watch_.OnTimer(roster_, now);
  if (const auto silent = heartbeats_.Sweep(now); !silent.empty()) OnSilence(silent, now);
  if (assembling()) {
    OnAssemblyTimer(now);
  } else if (phase_ == Phase::kRunning && now >= seat_at_) {
    ConsiderGrowing(now);
  }
}

TimePoint World::NextDeadline() const {
  if (over()) return kNever;
  const TimePoint assembly =
      assembling() ? std::min(last_join_ + timeout_, next_progress_) : kNever;
  return std::min({assembly, seat_at_, heartbeats_.NextDeadline(), failures_.NextDeadline(),
                   init_watch_.NextDeadline()});
}

}  // namespace sdrv::rendezvous
