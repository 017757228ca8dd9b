#pragma once

#include <list>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "server/rendezvous/effects.h"

namespace sdrv::rendezvous {

/// A request to join, and the connection that it came on.
struct Applicant {
  ConnectionId connection = 0;  ///< 0 once it has gone.
  IpAddress peer;
  IpAddress local;  ///< The server's address, as this member dialled it.
  pb::Join join;

  bool on_server_host() const { return peer.is_loopback() || peer == local; }
  const std::string& host() const { return join.host(); }
};

struct Rank {
  pb::State state = pb::STATE_RUNNING;
  std::uint32_t pid = 0;
  std::optional<int> exit_code;
  std::optional<int> signal;
};

struct Member : Applicant {
  TimePoint joined_at;
  ConnectionId latest_connection = 0;  ///< Even once it has gone.
  int missed_heartbeats = 0;
  bool silent = false;  ///< Set through the Roster, as are `seated` and `busy`.
  int unanswered_port_requests = 0;
  /// What it was given to print since it was last heard from.
  std::vector<pb::Notice> unconfirmed_errors;

  // Its part in the latest attempt, if it has a seat.
  bool seated = false;
  bool busy = false;  ///< Trainers of some attempt may be running there.
  pb::Assignment assignment;
  std::vector<Rank> ranks;

  bool connected() const { return connection != 0; }
  bool responsive() const { return connected() && !silent; }
  bool available() const { return responsive() && !busy; }
};

/// Who belongs to a world. A member that has gone stays listed for as long as it has a seat.
class Roster {
 public:
  Member& Add(Applicant applicant, TimePoint now);
  void Connect(Member& member, ConnectionId connection);
  /// May destroy `member`.
  void Disconnect(Member& member);
  void SetBusy(Member& member, bool busy);
  void SetSilent(Member& member, bool silent);

  Member* ByConnection(ConnectionId connection) const;
  Member* ById(const std::string& member_id) const;
  /// The latest to join with that index.
  Member* ByIndex(std::uint32_t index) const;
  Member* Namesake(const pb::Join& join) const {
    return join.has_index() ? ByIndex(join.index()) : nullptr;
  }

  /// In rank order.
  const std::vector<Member*>& seats() const { return seats_; }
  void Seat(std::vector<Member*> seats);

  /// In order of arrival.
  std::list<Member>& members() { return members_; }
  const std::list<Member>& members() const { return members_; }
  std::size_t connected_count() const { return by_connection_.size(); }
  std::uint64_t connected_ranks() const { return connected_ranks_; }
  std::size_t busy_seats() const { return busy_seats_; }
  /// Those of the busy seats that have not gone silent.
  std::size_t heard_busy_seats() const { return heard_busy_seats_; }

 private:
  void Erase(const Member& member);
  /// Changes one of the member's flags and keeps the counts of seats right.
  void Set(Member& member, bool Member::* flag, bool value);

  std::list<Member> members_;
  std::vector<Member*> seats_;
  std::unordered_map<std::string_view, std::list<Member>::iterator> by_id_;
  std::unordered_map<ConnectionId, Member*> by_connection_;
  std::unordered_map<std::uint32_t, Member*> by_index_;
  std::uint64_t connected_ranks_ = 0;
  std::size_t busy_seats_ = 0;
  std::size_t heard_busy_seats_ = 0;
};

}  // namespace sdrv::rendezvous
