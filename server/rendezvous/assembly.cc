#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/log.h"
#include "server/rendezvous/attendance.h"
#include "server/rendezvous/placement.h"
#include "server/rendezvous/terms.h"
#include "server/rendezvous/world.h"

namespace sdrv::rendezvous {
namespace {

constexpr Duration kProgressInterval = 1s;

}  // namespace

void World::BeginGathering(TimePoint now) {
  phase_ = Phase::kGathering;
  waiting_since_ = last_join_ = std::max(now, backoff_.until());
  next_progress_ = waiting_since_ + kProgressInterval;
  reminder_.Start(waiting_since_);
}

void World::TryToSeat(TimePoint now) {
  seat_at_ = kNever;
  // Counting first keeps each join O(1).
  const bool by_nodes = SizedInNodes(founder_);
  if (by_nodes ? roster_.connected_count() < terms().min_nodes()
               : roster_.connected_ranks() < terms().world_size()) {
    return;
  }
  TimePoint earliest = backoff_.until();
  if (by_nodes && !started() && roster_.connected_count() < ExpectedMembers(founder_)) {
    earliest = last_join_ + std::min(kWaitForMore, timeout_ / 2);
  }
  if (now < earliest) {
    seat_at_ = earliest;
    return;
  }
  auto seats = ChooseSeats(roster_, terms());
  if (!seats) return;
  if (const auto crowded = FindCrowdedLauncher(*seats)) return Fail(kExitUsage, *crowded, now);

  proposed_ = *std::move(seats);
  phase_ = Phase::kReserving;
  if (PortsToReserve() == 0) return StartAttempt({}, now);
  pb::ServerMessage message;
  message.mutable_ask_ports()->set_attempt(attempt_);
  message.mutable_ask_ports()->set_count(static_cast<std::uint32_t>(PortsToReserve()));
  ++proposed_.front()->unanswered_port_requests;
  effects_.Send(proposed_.front()->connection, message);
}

int World::PortsToReserve() const {
  return terms().reserve_ports_size() + (terms().server_store() ? 0 : 1);
}

void World::OnPorts(Member& member, const pb::Ports& ports, TimePoint now) {
  // A member lets go of its ports when asked for new ones, so only its last answer holds.
  if (member.unanswered_port_requests == 0) return;
  if (--member.unanswered_port_requests > 0) return;
  if (phase_ != Phase::kReserving || &member != proposed_.front()) return;
  if (ports.ports_size() != PortsToReserve()) {
    return Fail(kExitFailure,
                fmt::format("cannot reserve a port on {}: {}", member.host(), ports.error()), now);
  }
  StartAttempt({ports.ports().begin(), ports.ports().end()}, now);
}

void World::StartAttempt(std::vector<std::uint32_t> ports, TimePoint now) {
  if (terms().server_store()) {
    std::set<IpAddress> admitted;
    std::uint32_t world_size = 0;
    for (const Member* member : proposed_) {
      admitted.merge(AddressesOf(*member));
      world_size += member->join.rank_count();
    }
    const auto opened = effects_.OpenStore(serial_, world_size, std::move(admitted));
    if (const auto* error = std::get_if<std::string>(&opened)) {
      return Fail(kExitFailure, "the server cannot open a store: " + *error, now);
    }
    store_port_ = std::get<std::uint16_t>(opened);
    ports.insert(ports.begin(), store_port_);
    init_watch_.Start(now);
  }

  pb::Assignment common;
  common.set_attempt(attempt_);
  common.set_master_port(ports.front());
  common.mutable_reserved_ports()->Assign(ports.begin() + 1, ports.end());
  roster_.Seat(std::exchange(proposed_, {}));
  Assign(roster_.seats(), common);
  for (Member* const speaker : log_.Speakers()) speaker->assignment.set_speaks(true);

  phase_ = Phase::kRunning;
  started_at_ = started_at_.value_or(now);
  backoff_.OnStart(now);
  seat_at_ = kNever;
  supervised_ =
      std::ranges::all_of(roster_.members(), [](const Member& m) { return m.join.supervised(); });
  if (const auto& culprit = failures_.culprit()) earlier_failures_.push_back(*culprit);
  failures_.Reset();
  for (Member* const member : roster_.seats()) SendAssignment(*member);
  for (const Member& member : roster_.members()) {
    if (!member.seated) SendStandby(member);
  }
  Logf(Level::kInfo, "world {}: started attempt {}", founder_.world_id(), attempt_);
  effects_.Record(Status(false));
  ConsiderGrowing(now);
}

void World::SendAssignment(Member& member) {
  roster_.SetBusy(member, true);
  member.ranks.assign(member.join.rank_count(), {.pid = member.join.pid()});
  pb::ServerMessage message;
  *message.mutable_assignment() = member.assignment;
  effects_.Send(member.connection, message);
}

void World::SendStandby(const Member& member) {
  pb::ServerMessage message;
  message.mutable_standby();
  effects_.Send(member.connection, message);
  // Whoever started it by hand would otherwise take it for hung.
  if (!closed()) log_.SayTo(member.connection, "this node waits as a spare", pb::Notice::WARNING);
}

void World::OnAssemblyTimer(TimePoint now) {
  if (phase_ == Phase::kGathering && now >= seat_at_) TryToSeat(now);
  if (!assembling()) return;

  if (now >= last_join_ + timeout_) {
    return Fail(kExitFailure,
                fmt::format("timed out after {}: {}", FormatDuration(timeout_), WhyWaiting()), now);
  }
  if (now < next_progress_) return;
  next_progress_ = now + kProgressInterval;

  // Anybody can claim to have the wrong token, so that ends only a world that is stuck anyway.
  if (closed() && locked_out_ > 0 && now >= last_join_ + kWaitForMore &&
      roster_.connected_count() + locked_out_ >= ExpectedMembers(founder_)) {
    return Fail(kExitFailure, WhyWaiting(), now);
  }
  if (now < last_join_ + (2 * kProgressInterval)) effects_.Record(Status(false));
  if (now < waiting_since_ + kFirstReminder) return;
  log_.SayProgress(
      fmt::format("waiting for {}: {}",
                  FormatDuration(std::chrono::floor<std::chrono::seconds>(now - waiting_since_)),
                  WhyWaiting()),
      reminder_.Fire(now));
}

std::string World::WhyWaiting() const {
  if (phase_ == Phase::kReserving) return proposed_.front()->host() + " has not reserved a port";
  std::string text = Attendance(roster_, founder_, layout_).Summary();
  if (locked_out_ > 0) {
    text += fmt::format(
        "; {} came with another token: where the home directory is not shared, "
        "export the same SDRV_TOKEN to all",
        Counted(locked_out_, "client"));
  }
  if (!last_refusal_.empty()) text += "; refused: " + last_refusal_;
  return text;
}

}  // namespace sdrv::rendezvous
