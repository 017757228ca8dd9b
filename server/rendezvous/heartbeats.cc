#include "server/rendezvous/heartbeats.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/host_list.h"
#include "server/rendezvous/attendance.h"
#include "server/rendezvous/terms.h"

namespace sdrv::rendezvous {
namespace {

/// Large worlds beat more slowly, so that none sends over a thousand heartbeats a second.
Duration IntervalFor(const pb::Join& founder) {
  const Duration asked(std::clamp<std::uint64_t>(founder.heartbeat_ms(), 10, kMaxDuration.count()));
  return std::max(asked, Duration(ExpectedMembers(founder)));
}

}  // namespace

Heartbeats::Heartbeats(Effects& effects, Roster& roster, const JobLog& log, const pb::Join& founder,
                       TimePoint now)
    : effects_(effects),
      roster_(roster),
      log_(log),
      interval_(IntervalFor(founder)),
      next_sweep_(now + interval_) {}

void Heartbeats::Greet(const Member& member) const {
  if (std::cmp_not_equal(member.join.heartbeat_ms(), interval_.count())) Answer(member);
}

void Heartbeats::Answer(const Member& member) const {
  pb::ServerMessage message;
  message.mutable_heartbeat()->set_interval_ms(static_cast<std::uint64_t>(interval_.count()));
  effects_.Send(member.connection, message);
}

bool Heartbeats::OnHeartbeat(Member& member) {
  member.missed_heartbeats = 0;
  member.unconfirmed_errors.clear();
  Answer(member);
  if (!member.silent) return false;
  roster_.SetSilent(member, false);
  returned_.push_back(member.host());
  return true;
}

std::vector<Member*> Heartbeats::Sweep(TimePoint now) {
  if (now < next_sweep_) return {};
  next_sweep_ = now + interval_;
  if (!returned_.empty()) {
    log_.Say(pb::Notice::WARNING, ShortList(SortedHostList(std::exchange(returned_, {}))) +
                                      " is back: heartbeats have resumed");
  }

  // Members of a host beat out of step; those that are one beat from silence share the line.
  const auto missed = [](const Member& member) {
    return member.responsive() ? member.missed_heartbeats : 0;
  };
  for (Member& member : roster_.members()) member.missed_heartbeats += member.responsive() ? 1 : 0;
  if (std::ranges::none_of(roster_.members(),
                           [&](const Member& m) { return missed(m) > kMissedHeartbeats; })) {
    return {};
  }
  std::vector<Member*> gone;
  std::vector<std::uint32_t> ranks;
  std::vector<std::string> hosts;
  for (Member& member : roster_.members()) {
    if (missed(member) < kMissedHeartbeats) continue;
    roster_.SetSilent(member, true);
    gone.push_back(&member);
    hosts.push_back(member.host());
    for (std::uint32_t i = 0; member.seated && i < member.ranks.size(); ++i) {
      ranks.push_back(member.assignment.first_rank() + i);
    }
  }
  log_.Say(
      pb::Notice::WARNING,
      fmt::format("{}{} has gone silent: no heartbeat for {}; check that it is up and reachable",
                  ShortList(SortedHostList(hosts)),
                  ranks.empty() ? "" : " (" + RanksOnHosts(ranks, {}) + ")",
                  FormatDuration(patience())));
  for (Member* const member : gone) log_.SayAgainFor(*member);
  return gone;
}

}  // namespace sdrv::rendezvous
