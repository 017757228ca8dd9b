#include <algorithm>

#include "common/os/log.h"
#include "server/rendezvous/attendance.h"
#include "server/rendezvous/placement.h"
#include "server/rendezvous/terms.h"
#include "server/rendezvous/world.h"

namespace sdrv::rendezvous {
namespace {

constexpr std::size_t kKeptFailures = 20;

}  // namespace

void World::ConsiderGrowing(TimePoint now) {
  const std::size_t seated = roster_.seats().size();
  const bool is_whole = roster_.busy_seats() == seated && !failures_.culprit() && !signalled_;
  const bool could_grow =
      seated < std::min<std::size_t>(terms().max_nodes(), roster_.connected_count());
  if (!supervised_ || !is_whole || !could_grow) {
    seat_at_ = kNever;
  } else if (seat_at_ == kNever) {
    seat_at_ = now + kWaitForMore;
  } else if (now >= seat_at_) {
    seat_at_ = kNever;
    regrouping_ = std::ranges::any_of(roster_.members(),
                                      [](const Member& m) { return m.available() && !m.seated; });
    if (regrouping_) BeginStopping(pb::Stop::FAILURE);
  }
}

bool World::Restart(TimePoint now) {
  const bool failed = failures_.culprit().has_value();
  const bool lost_member = !std::ranges::all_of(roster_.seats(), &Member::available);
  const auto seats = ChooseSeats(roster_, terms());
  // Spares and elastic bounds are their own budget.
  const bool is_free = seats && (lost_member || !failed);
  if (!is_free && restarts_used_ == terms().max_restarts()) {
    if (restarts_used_ > 0) {
      log_.Say(pb::Notice::ERROR,
               fmt::format("giving up: --max-restarts {} is used up", restarts_used_));
    }
    return false;
  }
  const std::size_t needed = SizedInNodes(founder_) ? terms().min_nodes() : roster_.seats().size();
  if (closed() && roster_.connected_count() < needed) {
    log_.Say(pb::Notice::ERROR,
             "cannot restart: too few nodes are left; to keep a spare, start more than --nodes");
    return false;
  }
  restarts_used_ += is_free ? 0 : 1;

  const Duration pause = backoff_.OnRestart(failed, now);
  std::string plan = fmt::format("restarting as attempt {}", ++attempt_);
  if (pause > 0ms) plan += " in " + FormatDuration(pause);
  if (is_free) {
    std::vector<std::string> hosts;
    for (const Member* member : *seats) hosts.push_back(member->host());
    plan += ", " + RanksOnHosts({}, hosts);
  } else {
    plan += fmt::format(" (restart {} of {})", restarts_used_, terms().max_restarts());
  }
  log_.Say(pb::Notice::WARNING, plan);
  if (earlier_failures_.size() == kKeptFailures) {
    earlier_failures_.erase(earlier_failures_.begin() + 1);
  }

  regrouping_ = false;
  CloseStore();
  BeginGathering(now);
  TryToSeat(now);
  return true;
}

}  // namespace sdrv::rendezvous
