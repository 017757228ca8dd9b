#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/wire/failure.h"
#include "server/rendezvous/terms.h"
#include "server/rendezvous/world.h"

namespace sdrv::rendezvous {
namespace {

/// How long a failed world tells latecomers of it. An id that a person chose will be used again.
constexpr Duration kLauncherMemory = 10min;
constexpr Duration kHandMadeMemory = 10s;
/// The tasks of one launch start within moments of each other.
constexpr Duration kLinger = 5s;
/// Listeners, the log, the state directory, sdrv-ctl.
constexpr std::size_t kSpareDescriptors = 32;

}  // namespace

bool World::HasMet(const pb::Join& join) const {
  return roster_.ById(join.member_id()) != nullptr || latecomers_.HasMetClient(join);
}

World::Belonging World::Consider(const pb::Join& join, TimePoint now) const {
  if (HasMet(join)) return Belonging::kHere;
  if (over()) return latecomers_.Includes(join, now) ? Belonging::kHere : Belonging::kNextWorld;
  if (!started()) return Belonging::kHere;
  if (join.nested() && !founder_.nested()) return Belonging::kNextWorld;

  const Member* const namesake = roster_.Namesake(join);
  if (!supervised_) {
    const bool predecessor_is_done =
        namesake != nullptr ? !namesake->busy : roster_.busy_seats() < roster_.seats().size();
    return predecessor_is_done ? Belonging::kNextWorld : Belonging::kUndecided;
  }
  if (namesake != nullptr && namesake->responsive()) return Belonging::kUndecided;
  // A launcher starts each task once, so one that was here before has moved on without us.
  if (closed() && (namesake != nullptr || latecomers_.HasMetTask(join))) {
    return Belonging::kNextWorld;
  }
  return TakesNewcomers() ? Belonging::kHere : Belonging::kUndecided;
}

bool World::TakesNewcomers() const {
  return supervised_ && (SizedInNodes(founder_) || (!closed() && terms().max_restarts() > 0));
}

void World::ExpectLatecomers() {
  latecomers_.ExpectUntil(ended_at_ + (closed() ? kLauncherMemory : kHandMadeMemory));
}

TimePoint World::LingerUntil() const {
  return latecomers_.count() > locked_out_ ? last_join_ + kLinger : TimePoint::min();
}

bool World::OnJoin(Applicant applicant, TimePoint now) {
  if (over()) {
    last_join_ = now;
    TellLatecomer(applicant);
    return false;
  }
  if (Member* const known = roster_.ById(applicant.join.member_id())) {
    return Readmit(*known, applicant, now);
  }

  // A newcomer may take the place of a member that has gone silent.
  if (Member* const namesake = roster_.Namesake(applicant.join);
      namesake != nullptr && namesake->connected() && namesake->silent && TakesNewcomers()) {
    effects_.Disconnect(namesake->connection);
    Drop(*namesake, now);
    if (over()) return OnJoin(std::move(applicant), now);
  }
  if (const auto objection = FindObjection(applicant.join)) {
    Refuse(applicant, *objection);
    return false;
  }
  Admit(std::move(applicant), now);
  return true;
}

std::optional<std::string> World::FindObjection(const pb::Join& join) const {
  if (auto disagreement = FindDisagreement(founder_, join)) return disagreement;
  if (auto conflict = FindConflict(join)) return conflict;
  if (started() && !TakesNewcomers()) return OneTooMany(join);
  return std::nullopt;
}

std::optional<std::string> World::FindConflict(const pb::Join& join) const {
  const Member* const namesake = roster_.Namesake(join);
  if (namesake != nullptr && namesake->connected()) {
    return fmt::format(
        "duplicate rank {}: {} (pid {}) asks for it, but {} (pid {}) has it; give "
        "each member its own rank, or each launch its own --world-id",
        join.index(), join.host(), join.pid(), namesake->host(), namesake->join.pid());
  }
  if (!SizedInNodes(join) && roster_.connected_ranks() + join.rank_count() > terms().world_size()) {
    return OneTooMany(join);
  }
  return std::nullopt;
}

std::string World::OneTooMany(const pb::Join& join) const {
  return fmt::format(
      "{} is one too many: the world is full, with {}; check the world size, or "
      "give each launch its own --world-id",
      Describe(join), Counted(ExpectedRanks(founder_), "rank"));
}

void World::Refuse(const Applicant& applicant, const std::string& reason) {
  // Where all write to one log, a mistake that a thousand tasks share takes one line.
  if (!applicant.join.log_name().empty() || last_refusal_.empty()) {
    log_.SayTo(applicant.connection, reason);
  }
  last_refusal_ = reason;
  SendFinish(effects_, applicant.connection, kExitFailure);
}

void World::TellLatecomer(const Applicant& applicant) {
  latecomers_.CrossOff(applicant.join);
  // Its assignment was lost on the way, which the others' success does not make up for.
  if (const Member* const known = roster_.ById(applicant.join.member_id());
      known != nullptr && known->seated && exit_status_ == 0) {
    log_.SayTo(applicant.connection, Describe(applicant.join) +
                                         " never started: it was cut off from the server until the "
                                         "world had ended; check the network there");
    return SendFinish(effects_, applicant.connection, kExitFailure);
  }
  const auto& culprit = failures_.culprit();
  if (exit_status_ != 0 && culprit && !applicant.join.log_name().empty()) {
    const char* const advice =
        closed() ? "" : "; if that was an earlier launch of this id, run this one again";
    log_.SayTo(applicant.connection, DescribeFailure(*culprit) + advice);
  }
  SendFinish(effects_, applicant.connection, exit_status_);
}

bool World::Readmit(Member& member, const Applicant& applicant, TimePoint now) {
  // A partition held this request back, and the member has long since given up on it.
  if (applicant.connection < member.latest_connection) {
    effects_.Disconnect(applicant.connection);
    return false;
  }
  if (member.connected()) {
    effects_.Disconnect(member.connection);
    if (layout_source_ == member.connection) layout_source_.reset();
  } else if (const auto conflict = FindConflict(member.join)) {
    Refuse(applicant, *conflict);
    return false;
  }
  roster_.Connect(member, applicant.connection);
  heartbeats_.Greet(member);
  AskForLayout();

  // Only a member that runs nothing joins again, so whatever we sent it last was lost.
  if (phase_ == Phase::kRunning && member.seated) {
    SendAssignment(member);
    return true;
  }
  if (started() && !member.seated) SendStandby(member);
  if (phase_ == Phase::kReserving) phase_ = Phase::kGathering;
  OnIdle(member, now);
  return true;
}

void World::Admit(Applicant applicant, TimePoint now) {
  Member& member = roster_.Add(std::move(applicant), now);
  last_join_ = std::max(now, backoff_.until());
  timeout_ = Duration(std::min<std::uint64_t>(member.join.timeout_ms(), timeout_.count()));

  const std::size_t needed = ExpectedMembers(founder_) +
                             (terms().server_store() ? ExpectedRanks(founder_) : 0) +
                             kSpareDescriptors;
  if (member.join.has_obstacle() && started()) {
    Refuse(member, member.join.obstacle().reason());
    roster_.Disconnect(member);
  } else if (member.join.has_obstacle()) {
    const pb::Obstacle& obstacle = member.join.obstacle();
    Fail(static_cast<int>(obstacle.exit_status()), Describe(member.join) + ": " + obstacle.reason(),
         now, &member);
  } else if (needed > effects_.DescriptorLimit()) {
    Fail(kExitFailure,
         fmt::format("the server needs {} descriptors for this world, but its limit is {}; raise "
                     "ulimit -Hn there, or start one task per node with --nproc-per-node",
                     needed, effects_.DescriptorLimit()),
         now);
  } else {
    heartbeats_.Greet(member);
    AskForLayout();
    if (started()) SendStandby(member);
    if (phase_ == Phase::kGathering) TryToSeat(now);
    if (phase_ == Phase::kRunning) ConsiderGrowing(now);
  }
}

void World::AskForLayout() {
  if (layout_source_) return;
  const auto source = std::ranges::find_if(roster_.members(), &Member::responsive);
  if (source == roster_.members().end()) return;
  layout_source_ = source->connection;
  pb::ServerMessage message;
  message.mutable_ask_layout();
  effects_.Send(source->connection, message);
}

}  // namespace sdrv::rendezvous
