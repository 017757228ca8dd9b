#include "server/rendezvous/roster.h"

#include "common/base/error.h"

namespace sdrv::rendezvous {

Member& Roster::Add(Applicant applicant, TimePoint now) {
  const ConnectionId connection = std::exchange(applicant.connection, 0);
  Member& member = members_.emplace_back(Member{std::move(applicant), now});
  const bool is_new = by_id_.emplace(member.join.member_id(), std::prev(members_.end())).second;
  SDRV_CHECK(is_new);
  Connect(member, connection);
  return member;
}

void Roster::Connect(Member& member, ConnectionId connection) {
  if (member.connected()) {
    by_connection_.erase(member.connection);
  } else {
    connected_ranks_ += member.join.rank_count();
  }
  member.connection = member.latest_connection = connection;
  member.missed_heartbeats = member.unanswered_port_requests = 0;
  SetSilent(member, false);
  by_connection_[connection] = &member;
  if (member.join.has_index()) by_index_[member.join.index()] = &member;
}

void Roster::Disconnect(Member& member) {
  SetBusy(member, false);
  by_connection_.erase(std::exchange(member.connection, 0));
  connected_ranks_ -= member.join.rank_count();
  if (!member.seated) Erase(member);
}

void Roster::SetBusy(Member& member, bool busy) { Set(member, &Member::busy, busy); }

void Roster::SetSilent(Member& member, bool silent) { Set(member, &Member::silent, silent); }

void Roster::Set(Member& member, bool Member::* flag, bool value) {
  const auto count = [&](int step) {
    if (!member.seated || !member.busy) return;
    busy_seats_ += step;
    if (!member.silent) heard_busy_seats_ += step;
  };
  count(-1);
  member.*flag = value;
  count(+1);
}

Member* Roster::ByConnection(ConnectionId connection) const {
  const auto found = by_connection_.find(connection);
  return found == by_connection_.end() ? nullptr : found->second;
}

Member* Roster::ById(const std::string& member_id) const {
  const auto found = by_id_.find(member_id);
  return found == by_id_.end() ? nullptr : &*found->second;
}

Member* Roster::ByIndex(std::uint32_t index) const {
  const auto found = by_index_.find(index);
  return found == by_index_.end() ? nullptr : found->second;
}

void Roster::Seat(std::vector<Member*> seats) {
  for (Member* const member : seats_) Set(*member, &Member::seated, false);
  for (Member* const member : seats) Set(*member, &Member::seated, true);
  for (const Member* const former : std::exchange(seats_, std::move(seats))) {
    if (!former->seated && !former->connected()) Erase(*former);
  }
}

void Roster::Erase(const Member& member) {
  if (ByIndex(member.join.index()) == &member) by_index_.erase(member.join.index());
  members_.erase(by_id_.extract(member.join.member_id()).mapped());
}

}  // namespace sdrv::rendezvous
