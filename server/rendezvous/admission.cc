#include <algorithm>

#include "common/error.h"
#include "common/failure.h"
#include "common/text.h"
#include "server/rendezvous/terms.h"
#include "server/rendezvous/world.h"

namespace sdrv::rendezvous {
namespace {

/// How long a failed world tells latecomers of it. An id that a person chose will be used again.
constexpr Duration kLauncherMemory = 10min;
constexpr Duration kHandMadeMemory = 30s;
/// The tasks of one launch start within moments of each other.
constexpr Duration kLinger = 5s;
/// Listeners, the log, the state directory, sdrv-ctl.
constexpr std::size_t kSpareDescriptors = 32;

}  // namespace

World::Claim World::Consider(const Applicant& applicant, TimePoint now) const {
  const pb::Join& join = applicant.join;
  if (roster_.ById(join.member_id()) != nullptr) return Claim::kMine;
  if (over()) return Owes(join, now) ? Claim::kMine : Claim::kNextWorld;
  if (!released()) return Claim::kMine;
  if (join.nested() && !founder_.nested()) return Claim::kNextWorld;

  const Member* const namesake = join.has_index() ? roster_.ByIndex(join.index()) : nullptr;
  if (supervised_) {
    const bool place_is_free = namesake == nullptr || !namesake->responsive();
    return TakesNewcomers() && place_is_free ? Claim::kMine : Claim::kUndecided;
  }
  const bool predecessor_is_done =
      namesake != nullptr ? !namesake->busy : busy_count_ < roster_.seats().size();
  return predecessor_is_done ? Claim::kNextWorld : Claim::kUndecided;
}

bool World::TakesNewcomers() const {
  return supervised_ && (SizedInNodes(founder_) || (!closed() && terms().max_restarts() > 0));
}

bool World::Owes(const pb::Join& join, TimePoint now) const {
  if (!tells_latecomers_ || now > ended_at_ + (closed() ? kLauncherMemory : kHandMadeMemory))
    return false;
  if (join.has_index()) return !told_indexes_.contains(join.index());
  return told_count_ < ExpectedMembers(founder_);
}

void World::NoteTold(const pb::Join& join) {
  if (!join.has_index() || told_indexes_.insert(join.index()).second) ++told_count_;
}

TimePoint World::LingerUntil() const {
  const bool awaited =
      over() && tells_latecomers_ && told_count_ + locked_out_ < ExpectedMembers(founder_);
  return awaited ? last_join_ + kLinger : TimePoint::min();
}

bool World::OnJoin(Applicant applicant, TimePoint now) {
  if (over()) {
    last_join_ = now;
    TellLatecomer(applicant);
    return false;
  }
  if (Member* const known = roster_.ById(applicant.join.member_id())) {
    Readmit(*known, applicant.connection, now);
    return true;
  }
  // A newcomer may take the place of a member that has gone silent.
  if (Member* const namesake =
          applicant.join.has_index() ? roster_.ByIndex(applicant.join.index()) : nullptr;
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
  const Member* const namesake = join.has_index() ? roster_.ByIndex(join.index()) : nullptr;
  if (namesake != nullptr && namesake->connected()) {
    return fmt::format(
        "duplicate rank {}: {} (pid {}) asks for it, but {} (pid {}) has it; give "
        "each member its own rank, or each launch its own --world-id",
        join.index(), join.host(), join.pid(), namesake->host(), namesake->join.pid());
  }
  const bool no_room =
      !SizedInNodes(join) && roster_.connected_ranks() + join.rank_count() > terms().world_size();
  if (no_room || (released() && !TakesNewcomers())) {
    return fmt::format(
        "{} is one too many: the world is full, with {}; check the world size, or "
        "give each launch its own --world-id",
        Describe(join), Counted(ExpectedRanks(founder_), "rank"));
  }
  return std::nullopt;
}

void World::Refuse(const Applicant& applicant, const std::string& reason) {
  // Where all write to one log, a mistake that a thousand tasks share takes one line.
  if (!applicant.join.log_name().empty() || last_refusal_.empty())
    log_.SayTo(applicant.connection, reason);
  last_refusal_ = reason;
  SendFinish(effects_, applicant.connection, kExitFailure);
}

void World::TellLatecomer(const Applicant& applicant) {
  NoteTold(applicant.join);
  const auto& culprit = inquest_.culprit();
  if (exit_status_ != 0 && culprit && !applicant.join.log_name().empty()) {
    log_.SayTo(applicant.connection, DescribeFailure(*culprit));
  }
  SendFinish(effects_, applicant.connection, exit_status_);
}

void World::Readmit(Member& member, ConnectionId connection, TimePoint now) {
  const bool was_connected = member.connected();
  if (was_connected) effects_.Disconnect(member.connection);
  if (layout_source_ == member.connection && was_connected) layout_source_.reset();
  roster_.Connect(member, connection);
  pulse_.Greet(member);
  AskForLayout();

  // Only a member that runs nothing joins again, so whatever we sent it last was lost.
  if (assembling()) {
    if (std::exchange(member.busy, false) && member.seated) --busy_count_;
    phase_ = Phase::kGathering;
    TryToSeat(now);
  } else if (member.seated && phase_ == Phase::kRunning) {
    SendAssignment(member);
  } else {
    OnIdle(member, now);
  }
}

void World::Admit(Applicant applicant, TimePoint now) {
  Member& member = roster_.Add(std::move(applicant), now);
  last_join_ = now;
  timeout_ = Duration(std::min<std::uint64_t>(member.join.timeout_ms(), timeout_.count()));

  const std::size_t needed = ExpectedMembers(founder_) +
                             (terms().server_store() ? ExpectedRanks(founder_) : 0) +
                             kSpareDescriptors;
  if (member.join.has_obstacle() && released()) {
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
    pulse_.Greet(member);
    AskForLayout();
    if (released()) SendStandby(member);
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
