#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "proto/control.pb.h"

namespace sdrv::client {

/// All that a Member does to the world outside. No call may call back into it.
class MemberEffects {
 public:
  virtual ~MemberEffects() = default;

  virtual void Send(const pb::ClientMessage& message) = 0;
  virtual void HangUp() = 0;
  virtual void Print(const pb::Notice& notice) = 0;
  /// Holds `count` new ports in place of any earlier ones.
  virtual pb::Ports Reserve(std::uint32_t count) = 0;
  /// Starts the member's trainers and returns their pids.
  virtual std::vector<std::uint32_t> Start(const pb::Assignment& assignment) = 0;
  virtual void Signal(int signal) = 0;
};

/// A client's conversation with its server, from the join to the exit status. The watcher and the
/// supervisor both have it. It has no socket, process or clock: call OnTimer at NextDeadline.
class Member {
 public:
  Member(MemberEffects& effects, pb::Join join, pb::Layout layout, Duration grace, TimePoint now);

  /// While this is true, find a server and call OnConnected, or give up at search_deadline.
  bool wants_server() const { return !connected_ && !started_ && !exit_status_; }
  TimePoint search_deadline() const;
  const std::optional<int>& exit_status() const { return exit_status_; }

  void OnConnected(TimePoint now);
  void OnMessage(const pb::ServerMessage& message, TimePoint now);
  void OnDisconnected();

  /// `ended` needs neither its attempt nor `stopped` filled in.
  void OnRankEnded(pb::RankEnded ended, TimePoint now);
  /// The trainers and whatever they started have all ended.
  void OnTrainersGone(TimePoint now);
  /// A supervisor was signalled, and its trainers get that signal too.
  void OnSignal(int signal, bool from_terminal, TimePoint now);

  void OnTimer(TimePoint now);
  TimePoint NextDeadline() const;

 private:
  void OnAssignment(const pb::Assignment& assignment);
  void OnHeartbeatDue(TimePoint now);
  void StopTrainers(pb::Stop::Cause cause, TimePoint now);
  void ExitIfDone();
  void SayOwnFailure();
  void Say(pb::Notice::Kind kind, const std::string& text, const std::string& detail = "");
  void Send(const pb::ClientMessage& message);

  MemberEffects& effects_;
  pb::Join join_;
  pb::Layout layout_;
  Duration grace_;

  bool connected_ = false;
  bool started_ = false;
  TimePoint last_heard_;
  Duration heartbeat_interval_;
  TimePoint next_heartbeat_ = kNever;
  int unanswered_heartbeats_ = 0;
  TimePoint give_up_at_ = kNever;  ///< On the server's last word.

  std::uint32_t attempt_ = 0;
  bool spare_ = false;
  bool speaks_ = false;
  std::uint32_t running_ = 0;
  bool busy_ = false;
  bool terminated_ = false;  ///< We have sent TERM in this attempt.
  bool killed_ = false;
  bool cut_short_ = false;  ///< And a rank ended because of it.
  bool aborted_ = false;
  TimePoint terminate_at_ = kNever;
  TimePoint kill_at_ = kNever;
  /// Until then the trainers are acting on a signal, perhaps writing a checkpoint.
  std::optional<TimePoint> leave_alone_until_;

  std::optional<pb::RankEnded> own_failure_;
  std::optional<int> verdict_;
  std::optional<int> exit_status_;
};

}  // namespace sdrv::client
