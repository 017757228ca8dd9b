#include "server/rendezvous/presence_watch.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/host_list.h"
#include "common/wire/timing.h"
#include "server/rendezvous/attendance.h"
#include "server/rendezvous/terms.h"

namespace sdrv::rendezvous {
namespace {

constexpr Duration kTick = 100ms;
/// When thousands come back at once, their handshakes take a while.
constexpr Duration kTimePerReturn = 1ms;

/// Large worlds beat more slowly, so that none sends over a thousand heartbeats a second.
Duration IntervalFor(const pb::Join& founder) {
  const Duration asked(std::clamp<std::uint64_t>(founder.heartbeat_ms(), 10, kMaxDuration.count()));
  return std::max(asked, Duration(ExpectedMembers(founder)));
}

}  // namespace

PresenceWatch::PresenceWatch(Effects& effects, Roster& roster, const JobLog& log,
                             const pb::Join& founder, TimePoint now)
    : effects_(effects),
      roster_(roster),
      log_(log),
      interval_(IntervalFor(founder)),
      next_beat_(now + interval_) {}

bool PresenceWatch::OnHeard(Member& member) {
  member.missed_heartbeats = 0;
  if (member.here()) return false;
  const bool was_silent = member.presence == Presence::kSilent;
  if (was_silent) returned_hosts_.push_back(member.host());
  away_.erase(member.join.member_id());
  roster_.Set(member, &Member::presence, Presence::kHere);
  return was_silent;
}

void PresenceWatch::Answer(const Member& member) const {
  pb::ServerMessage message;
  message.mutable_heartbeat()->set_interval_ms(static_cast<std::uint64_t>(interval_.count()));
  effects_.Send(member.connection, message);
}

void PresenceWatch::OnDisconnect(Member& member, bool closed, TimePoint now) {
  roster_.Disconnect(member);
  member.disconnected_at = now;
  if (member.here()) roster_.Set(member, &Member::presence, Presence::kAway);
  away_[member.join.member_id()] = {closed};
  next_tick_ = std::min(next_tick_, now + kTick);
}

PresenceWatch::Absences PresenceWatch::Sweep(TimePoint now) {
  Absences absences;
  if (now >= next_tick_) {
    absences = CountTicks();
    Silence(absences.silent, "its connection was reset, and it has not come back", now);
    next_tick_ = away_.empty() ? kNever : now + kTick;
  }
  if (now < next_beat_) return absences;
  next_beat_ = now + interval_;
  if (!returned_hosts_.empty()) {
    log_.Say(pb::Notice::WARNING, ShortList(SortedHostList(std::exchange(returned_hosts_, {}))) +
                                      " is back: heartbeats have resumed");
  }
  const std::vector<Member*> silent = CountHeartbeats();
  Silence(silent, "no heartbeat for " + FormatDuration(interval_ * kMissedHeartbeats), now);
  absences.silent.insert(absences.silent.end(), silent.begin(), silent.end());
  return absences;
}

PresenceWatch::Absences PresenceWatch::CountTicks() {
  Absences absences;
  const auto patience = static_cast<std::size_t>(
      (kTimeToReturn + (kTimePerReturn * static_cast<std::int64_t>(away_.size()))) / kTick);
  for (auto entry = away_.begin(); entry != away_.end();) {
    auto& [id, away] = *entry;
    if (++away.ticks < patience) {
      ++entry;
      continue;
    }
    if (Member* const member = roster_.ById(id); member != nullptr && !member->gone()) {
      if (away.closed) absences.gone.push_back(member);
      if (!away.closed && member->presence == Presence::kAway) absences.silent.push_back(member);
    }
    entry = away_.erase(entry);
  }
  return absences;
}

std::vector<Member*> PresenceWatch::CountHeartbeats() {
  // Members of a host beat out of step; those that are one beat from silence share the line.
  std::vector<Member*> silent;
  bool is_time = false;
  for (Member& member : roster_.members()) {
    if (!member.here() || ++member.missed_heartbeats < kMissedHeartbeats) continue;
    silent.push_back(&member);
    is_time = is_time || member.missed_heartbeats > kMissedHeartbeats;
  }
  if (!is_time) silent.clear();
  return silent;
}

void PresenceWatch::Silence(const std::vector<Member*>& members, const std::string& evidence,
                            TimePoint now) {
  if (members.empty()) return;
  last_silence_ = now;
  std::vector<std::uint32_t> ranks;
  std::vector<std::string> hosts;
  for (Member* const member : members) {
    roster_.Set(*member, &Member::presence, Presence::kSilent);
    hosts.push_back(member->host());
    for (std::uint32_t i = 0; member->seated && i < member->ranks.size(); ++i) {
      ranks.push_back(member->assignment.first_rank() + i);
    }
  }
  log_.Say(pb::Notice::WARNING,
           fmt::format("{}{} has gone silent: {}; check that it is up and reachable",
                       ShortList(SortedHostList(hosts)),
                       ranks.empty() ? "" : " (" + RanksOnHosts(ranks, {}) + ")", evidence));
  for (Member* const member : members) log_.SayAgainFor(*member);
}

}  // namespace sdrv::rendezvous
