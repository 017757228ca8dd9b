#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/member/contact.h"
#include "client/member/escalation.h"
#include "proto/control.pb.h"

namespace sdrv::client {

/// All that a Member does to the world outside. No call may call back into it.
class MemberEffects {
 public:
  virtual ~MemberEffects() = default;

  virtual void Send(const pb::ClientMessage& message) = 0;
  /// A `reset` tells the server that this process lives on; a close suggests that it has ended.
  virtual void HangUp(bool reset) = 0;
  virtual void Print(const pb::Notice& notice) = 0;
  /// Holds `count` new ports in place of any earlier ones.
  virtual pb::Ports Reserve(std::uint32_t count) = 0;
  /// Begins to run --check, for OnChecked, in place of one that may still run.
  virtual void StartCheck() = 0;
  /// Starts the member's trainers and returns their pids.
  virtual std::vector<std::uint32_t> Start(const pb::Assignment& assignment) = 0;
  virtual void Signal(int signal) = 0;
  /// Begins to look where the trainers are, for one OnViews.
  virtual void Look() = 0;
  /// Begins to read a file of the state directory, for OnReport.
  virtual void ReadReport(const std::string& path) = 0;
};

/// A client's part in its world, from the join to the exit status. The watcher and the supervisor
/// both have one. It has no socket, process or clock: call OnTimer at NextDeadline.
///
/// It outlives its connections. All that it tells the server it also keeps, and states again on
/// each new one.
class Member {
 public:
  Member(MemberEffects& effects, pb::Join join, pb::Layout layout, Duration grace, TimePoint now);

  /// While this is true, find the server and call OnConnected.
  bool wants_server() const { return !contact_.connected() && !contact_.abandoned(); }
  /// Once started, the same holds while our server does not lead the world.
  bool seeks_server() const { return !contact_.abandoned() && server_ != Server::kLeader; }
  bool connected() const { return contact_.connected(); }
  bool server_is_in_minority() const { return server_ == Server::kInMinority; }
  TimePoint last_led() const { return last_led_; }
  TimePoint refused_at() const { return contact_.refused_at(); }
  Duration heartbeat() const { return contact_.interval(); }
  std::uint64_t epoch() const { return epoch_; }
  /// Once started.
  const pb::WorldInfo& world() const { return *world_; }
  bool started() const { return world_.has_value(); }
  /// Trainers, or what they have started, still run here.
  bool busy() const { return share_ && share_->idle_since == kNever; }
  /// When to give up looking for a server. Once started, the member sees to that itself.
  TimePoint search_deadline() const;
  const std::optional<int>& exit_status() const { return exit_status_; }

  /// `revision` is the server's. `reads_reports` if it shares our state directory.
  void OnConnected(std::uint32_t revision, bool reads_reports, TimePoint now);
  void OnMessage(const pb::ServerMessage& message, TimePoint now);
  /// `closed` if the server closed the connection, and it was not reset.
  void OnDisconnected(bool closed, TimePoint now);
  /// Hangs up in order to go to another server.
  void Leave(bool for_leader, TimePoint now);
  /// The server's host answers, but the server is not on its port.
  void OnRefused(TimePoint now);
  void OnReport(const pb::WorldStatus& report, TimePoint now);

  /// `result` needs no attempt.
  void OnChecked(pb::Checked result);
  /// `ended` needs neither its attempt nor `stopped` filled in. `by_itself` if it is known to have
  /// ended before we signalled it, though the news comes later.
  void OnRankEnded(pb::RankEnded ended, TimePoint now, bool by_itself = false);
  /// The trainers and whatever they started have all ended.
  void OnTrainersGone(TimePoint now);
  /// A supervisor was signalled, and its trainers get that signal too.
  void OnSignal(int signal, bool from_terminal, TimePoint now);
  /// The laziest trainer has been quiet for this long, which the heartbeats pass on.
  void OnRest(Duration quiet) { share_->quiet = quiet; }
  void OnViews(const pb::Views& views);
  /// Says `text` in the job's log, once however many members do.
  void Warn(const std::string& text);

  void OnTimer(TimePoint now);
  TimePoint NextDeadline() const;

 private:
  /// This member's share of one attempt.
  struct Share {
    pb::Assignment assignment;
    Escalation escalation;
    pb::Started started;
    std::vector<std::pair<pb::RankEnded, TimePoint>> ended;
    std::optional<pb::RankEnded> failure;  ///< The first.
    std::optional<pb::Stop> stop;          ///< The server's.
    TimePoint idle_since = kNever;
    Duration quiet{};
  };
  /// What the server at the other end of our connection is to the world.
  enum class Server : std::uint8_t { kUnknown, kCandidate, kInMinority, kLeader };
  /// How much the log has been told of the server's absence.
  enum class Said : std::uint8_t { kNothing, kSilent, kEnded };

  bool spare() const { return !share_ || share_->assignment.attempt() != world_->attempt(); }
  bool speaks() const { return !spare() && share_->assignment.speaks(); }
  bool terminated() const;

  pb::Statement State(TimePoint now) const;
  void OnAskedToCheck(std::uint32_t attempt);
  void OnHeard(const pb::ServerMessage& message, TimePoint now);
  void OnRollCall(const pb::RollCall& call);
  void OnAssignment(const pb::Assignment& assignment, TimePoint now);
  void OnFinish(int exit_status, TimePoint now);
  void Beat(TimePoint now);
  void Escalate(TimePoint now);
  void RemarkOnAbsence(TimePoint now);
  /// The server has ended, and a new one has had this long to take its place.
  TimePoint UnreplacedAt(Duration patience) const;
  TimePoint RemarkAt() const;
  TimePoint GiveUpAt() const;
  void GiveUp();
  int OwnStatus() const;
  void SayOwnFailure();
  void Say(pb::Notice::Kind kind, const std::string& text, const std::string& detail = "");
  void Send(const pb::ClientMessage& message);

  MemberEffects& effects_;
  pb::Join join_;
  pb::Layout layout_;
  Duration grace_;

  Contact contact_;
  std::uint32_t server_revision_ = 0;
  Server server_ = Server::kUnknown;
  TimePoint last_led_;
  std::uint64_t epoch_ = 0;   ///< The latest that we have promised to follow.
  std::uint64_t led_in_ = 0;  ///< An epoch too.
  pb::Electorate next_electorate_;
  Said said_ = Said::kNothing;
  Reminder read_report_;

  std::optional<std::uint32_t> check_attempt_;  ///< For which the latest check was started.
  std::optional<pb::ClientMessage> checked_;    ///< Its result.

  std::optional<pb::WorldInfo> world_;
  std::optional<Share> share_;  ///< The latest.
  std::optional<std::pair<pb::Signalled, TimePoint>> signalled_;
  std::optional<int> world_status_;  ///< The world's exit status.
  std::optional<int> exit_status_;
};

}  // namespace sdrv::client
