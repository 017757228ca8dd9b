#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/rendezvous/job_log.h"

namespace sdrv::rendezvous {

/// Sorts one attempt's failures into a culprit and its likely consequences, and says which is
/// which.
///
/// The first to exit need not be the first to fail: a rank that is slow to shut down is overtaken
/// by those that lost their connection to it. So evidence may be collected for a moment.
class Failures {
 public:
  Failures(Effects& effects, const JobLog& log) : effects_(effects), log_(log) {}

  void OnRankEnded(const Member& member, const pb::RankEnded& ended, TimePoint now);
  /// `how` completes "rank 4 on node2 ...".
  void OnMemberLost(const Member& member, const std::string& how, TimePoint when, TimePoint now);
  /// A failure that is no rank's doing and has been told already. It yields to an earlier one.
  void OnOtherFailure(const std::string& reason, std::uint32_t attempt, TimePoint now);

  /// Names the culprit, unless that has been done.
  void Announce();
  /// Says all that is still unsaid.
  void Close();
  /// Starts afresh, and leaves unsaid what is still unsaid.
  void Forget();
  void OnTimer(TimePoint now);
  TimePoint NextDeadline() const { return std::min(announce_at_, mention_later_at_); }

  bool announced() const { return announced_; }
  const std::optional<pb::Failure>& culprit() const { return culprit_; }
  /// The culprit's, as a shell would report it.
  int exit_status() const;
  std::string later_ranks() const;

 private:
  enum class Suspicion : std::uint8_t { kStrong, kPlain, kLikelyVictim };
  void Add(pb::Failure failure, Suspicion suspicion, TimePoint when, TimePoint now);
  void MentionLater();

  Effects& effects_;
  const JobLog& log_;
  std::optional<pb::Failure> culprit_;
  std::pair<Suspicion, TimePoint> culprit_standing_;
  bool announced_ = false;
  std::vector<std::pair<std::uint32_t, std::string>> later_;
  std::size_t later_mentioned_ = 0;
  TimePoint announce_at_ = kNever;
  TimePoint mention_later_at_ = kNever;
};

}  // namespace sdrv::rendezvous
