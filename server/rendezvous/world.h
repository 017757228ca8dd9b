#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/rendezvous/backoff.h"
#include "server/rendezvous/failures.h"
#include "server/rendezvous/heartbeats.h"
#include "server/rendezvous/init_watch.h"
#include "server/rendezvous/job_log.h"
#include "server/rendezvous/latecomers.h"
#include "server/rendezvous/roster.h"

namespace sdrv::rendezvous {

/// One launch, from its first member to its last rank. It has no socket and no clock: the same
/// calls in the same order have the same effects. Call OnTimer when NextDeadline is due.
///
///   gathering -> reserving -> running -> stopping -> over
///       ^____________|______________________|
///        a member left         a restart
///
/// Its parts: admission.cc (who gets in), assembly.cc (up to release), world.cc (from release
/// on), restart.cc (whether there is another attempt) and status.cc (the view from outside).
class World {
 public:
  enum class Phase : std::uint8_t { kGathering, kReserving, kRunning, kStopping, kOver };

  /// Where an applicant with this world's key belongs.
  enum class Belonging : std::uint8_t {
    kHere,
    kNextWorld,  ///< It is the next call of a task that is done here.
    kUndecided,  ///< It is one too many, unless a rank here turns out to have just ended.
  };

  World(Effects& effects, WorldSerial serial, const pb::Join& founder, TimePoint now);

  /// Whether this very client has been here, and so is reconnecting.
  bool HasMet(const pb::Join& join) const;
  Belonging Consider(const pb::Join& join, TimePoint now) const;
  /// Takes the applicant as a member, or tells it why not. True if it is now a member.
  bool OnJoin(Applicant applicant, TimePoint now);
  void OnMessage(ConnectionId from, const pb::ClientMessage& message, TimePoint now);
  void OnDisconnect(ConnectionId from, TimePoint now);
  /// `count` more clients have come for this world with the wrong token.
  void OnLockedOut(std::uint32_t count) { locked_out_ += count; }
  void Abort(const std::string& reason, TimePoint now);
  void Warn(const std::string& text);
  void OnTimer(TimePoint now);
  TimePoint NextDeadline() const;

  pb::WorldStatus Status(bool with_hosts) const;
  pb::Roster RankList() const;

  WorldSerial serial() const { return serial_; }
  const pb::Join& founder() const { return founder_; }
  bool over() const { return phase_ == Phase::kOver; }
  bool started() const { return started_at_.has_value(); }
  std::size_t member_count() const { return roster_.members().size(); }
  /// Until when it is worth staying up to tell latecomers how this world ended.
  TimePoint LingerUntil() const;

 private:
  /// How long to wait for more members once there are enough.
  static constexpr Duration kWaitForMore = 3s;

  bool assembling() const { return phase_ <= Phase::kReserving; }
  /// All members come from one launcher, which replaces none.
  bool closed() const { return founder_.launched() != 0; }
  const pb::Terms& terms() const { return founder_.terms(); }

  // admission.cc
  bool TakesNewcomers() const;
  std::optional<std::string> FindObjection(const pb::Join& join) const;
  std::optional<std::string> FindConflict(const pb::Join& join) const;
  std::string OneTooMany(const pb::Join& join) const;
  void Refuse(const Applicant& applicant, const std::string& reason);
  void TellLatecomer(const Applicant& applicant);
  bool Readmit(Member& member, const Applicant& applicant, TimePoint now);
  void Admit(Applicant applicant, TimePoint now);
  void AskForLayout();
  void ExpectLatecomers();

  // assembly.cc
  void BeginGathering(TimePoint now);
  void TryToSeat(TimePoint now);
  int PortsToReserve() const;
  void OnPorts(Member& member, const pb::Ports& ports, TimePoint now);
  void StartAttempt(std::vector<std::uint32_t> ports, TimePoint now);
  void SendAssignment(Member& member);
  void SendStandby(const Member& member);
  void OnAssemblyTimer(TimePoint now);
  std::string WhyWaiting() const;

  // world.cc
  void OnSignalled(const Member& member, TimePoint now);
  void OnRankEnded(Member& member, const pb::RankEnded& ended, TimePoint now);
  void OnIdle(Member& member, TimePoint now);
  void OnSilence(const std::vector<Member*>& members, TimePoint now);
  void OnFailure();
  void BeginStopping(pb::Stop::Cause cause);
  void ConcludeIfQuiet(TimePoint now);
  void CloseStore();
  void Blame(const std::string& reason, TimePoint now, Member* speaker = nullptr);
  void Fail(int exit_status, const std::string& reason, TimePoint now, Member* speaker = nullptr);
  void End(int exit_status, TimePoint now);
  void Drop(Member& member, TimePoint now);

  // restart.cc
  void ConsiderGrowing(TimePoint now);
  bool Restart(TimePoint now);

  Effects& effects_;
  WorldSerial serial_;
  pb::Join founder_;
  Roster roster_;
  JobLog log_;
  Heartbeats heartbeats_;
  Failures failures_;
  InitWatch init_watch_;
  Backoff backoff_;
  Latecomers latecomers_;
  Phase phase_ = Phase::kGathering;
  TimePoint created_at_;
  std::optional<TimePoint> started_at_;

  // Assembly.
  pb::Layout layout_;
  std::optional<ConnectionId> layout_source_;  ///< 0 once the layout has come.
  Duration timeout_ = kMaxDuration;
  TimePoint waiting_since_;
  TimePoint last_join_;
  TimePoint seat_at_ = kNever;  ///< When to try again, or to regroup with newcomers.
  TimePoint next_progress_ = kNever;
  Reminder reminder_;
  std::vector<Member*> proposed_;  ///< The seats, while rank 0 reserves ports.
  std::string last_refusal_;
  std::uint32_t locked_out_ = 0;
  std::set<std::string> said_once_;

  // The attempt.
  std::uint32_t attempt_ = 0;
  std::uint16_t store_port_ = 0;
  bool supervised_ = false;  ///< By every member, so that they can stop and restart as one.
  bool regrouping_ = false;
  bool signalled_ = false;
  bool aborted_ = false;
  bool ranks_may_live_ = false;  ///< A watcher left without saying that its trainer had ended.
  std::uint32_t restarts_used_ = 0;
  std::vector<pb::Failure> earlier_failures_;

  // The end.
  int exit_status_ = 0;
  TimePoint ended_at_;
  std::optional<pb::WorldStatus> last_attendance_;  ///< Of a world that ended while assembling.
};

}  // namespace sdrv::rendezvous
