#include "server/rendezvous/roster.h"

#include "common/error.h"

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
  member.connection = connection;
  member.missed_heartbeats = 0;
  member.silent = false;
  by_connection_[connection] = &member;
  if (member.join.has_index()) by_index_[member.join.index()] = &member;
}

void Roster::Disconnect(Member& member) {
  by_connection_.erase(std::exchange(member.connection, 0));
  connected_ranks_ -= member.join.rank_count();
  if (!member.seated) Erase(member);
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
  for (Member* const member : seats_) member->seated = false;
  for (Member* const member : seats) member->seated = true;
  for (const Member* const former : std::exchange(seats_, std::move(seats))) {
    if (!former->seated && !former->connected()) Erase(*former);
  }
}

void Roster::Erase(const Member& member) {
  if (ByIndex(member.join.index()) == &member) by_index_.erase(member.join.index());
  members_.erase(by_id_.extract(member.join.member_id()).mapped());
}

}  // namespace sdrv::rendezvous
