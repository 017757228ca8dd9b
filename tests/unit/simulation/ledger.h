#pragma once

#include <map>
#include <set>

#include "common/wire/timing.h"
#include "tests/unit/simulation/scenario.h"

namespace sdrv::simulation {

/// All that has been done to one launch, and what its terms then oblige sdrv to achieve. It is
/// worked out from the manual's promises, and shares no logic with the server.
class Ledger {
 public:
  Ledger(const Scenario& scenario, const Launch& launch) : scenario_(scenario), launch_(launch) {}

  void OnOutage(std::uint32_t task, Duration length) { outages_[task] += length; }
  void OnServerOutage(Duration length) { server_outages_ += length; }
  void OnServerLost() { server_is_lost_ = true; }
  /// `is_seen` unless the server is left to guess whether the node lives.
  void OnNodeLost(std::uint32_t task, bool is_seen) {
    lost_.insert(task);
    accounted_for_.insert(task);
    ++losses_;
    unseen_losses_ += is_seen ? 0 : 1;
  }
  /// A member has exited with no means of telling the server.
  void OnUnseenExit() { has_unseen_exit_ = true; }
  void OnObstacle(std::uint32_t task) {
    OnNodeLost(task, true);
    if (launch_.by_hand) OnEnded();
  }
  void OnFailedCheck(std::uint32_t task) { OnObstacle(task); }
  void OnTrainerFailed(std::uint32_t master_port) { failed_attempts_.insert(master_port); }
  void OnWarning(TimePoint now) { warned_until_ = now + kTimeToSave - 10s; }
  /// Somebody has asked for the end, or done what the terms do not cover.
  void OnEnded() { is_ended_ = true; }
  /// A signal has made a trainer exit with status 0, which to sdrv looks like finishing early.
  void OnQuietExit() { has_quiet_exit_ = true; }
  void OnToldOfStart(std::uint32_t task) { accounted_for_.insert(task); }
  void OnWorldFailed(bool has_started, TimePoint now) {
    // A spare that has not yet come may never do so, and is not waited for.
    const bool spare_was_late =
        has_started && (losses_ > 0 || scenario_.bad_host) && accounted_for_.size() < launch_.tasks;
    is_ended_ = is_ended_ || now < warned_until_ || spare_was_late;
  }

  /// If all that have come are asked to leave, the world ends with the status of their trainers.
  void OnWorldFinished() {
    is_ended_ = is_ended_ || (has_quiet_exit_ && accounted_for_.size() < launch_.tasks &&
                              accounted_for_ == lost_);
  }

  /// Some attempt must run to its end.
  bool MustFinish() const {
    if (is_ended_ || server_is_lost_) return false;
    const std::size_t failures = failed_attempts_.size();
    const std::size_t nodes = NodesLost();
    if (!launch_.supervised || launch_.calls > 1) {
      return failures == 0 && nodes == 0 && (launch_.calls == 1 || outages_.empty());
    }
    const std::uint32_t restarts = launch_.terms.max_restarts();
    if (MustSurviveBadHost()) return true;
    if (!launch_.by_hand) return failures <= restarts && nodes <= launch_.slack();
    // Each node that dies is started again, though one that is only cut off is not.
    if (nodes > lost_.size()) return false;
    // A replacement that comes while the server still hears of its predecessor is a duplicate.
    if (losses_ > 0 && (!outages_.empty() || server_outages_ > 0s)) return false;
    const bool awaits_replacement = launch_.terms.world_size() == 0 && scenario_.peers_hang &&
                                    losses_ == 1 && unseen_losses_ == 1 && failures == 0;
    return awaits_replacement || failures + losses_ <= restarts;
  }

  /// It takes one restart, and a spare that is in reach when the host fails again.
  bool MustSurviveBadHost() const {
    const bool is_in_reach = outages_.empty() && server_outages_ == 0s && unseen_losses_ == 0;
    return scenario_.bad_host && !failed_attempts_.empty() && launch_.terms.max_restarts() > 0 &&
           NodesLost() < launch_.slack() && is_in_reach && (!launch_.by_hand || losses_ == 0);
  }

  std::size_t failed_attempts() const { return failed_attempts_.size(); }

  /// Only sdrv itself has had trouble, and no node seemed lost that the world could do without.
  bool MustNotDisturb() const {
    const bool may_replace = launch_.slack() > 0 && !outages_.empty();
    const bool lost_store = server_is_lost_ && launch_.terms.server_store();
    return !is_ended_ && losses_ == 0 && failed_attempts_.empty() && !may_replace && !lost_store &&
           launch_.calls == 1;
  }

  /// Trainers that wait for a dead peer may wait for ever, since it is sdrv's job to end them.
  bool MustEndStragglers() const {
    if (!launch_.supervised || launch_.terms.continue_on_failure() || server_is_lost_) return false;
    if (has_quiet_exit_ && is_ended_) return false;
    // A node that is cut off for long learns the outcome from the report. After a warning it is
    // left alone to save, so there may be no outcome before it is back.
    if (HasLongOutage()) {
      const bool was_warned = warned_until_ != TimePoint::min();
      return scenario_.shares_state && !launch_.by_hand && !was_warned && MustFinish();
    }
    return (unseen_losses_ == 0 && !has_unseen_exit_) || MustFinish();
  }

  bool WasCutOffForLong(std::uint32_t task) const {
    return outages_.contains(task) && IsLong(outages_.at(task));
  }

 private:
  bool IsLong(Duration outage) const { return outage + server_outages_ > 2 * kShortOutage; }
  bool HasLongOutage() const {
    return std::ranges::any_of(outages_, [&](const auto& item) { return IsLong(item.second); });
  }

  /// A long outage is as good as a loss, unless it passes while all nodes train.
  std::size_t NodesLost() const {
    std::set<std::uint32_t> nodes = lost_;
    for (const auto& [task, length] : outages_) {
      if (IsLong(length) && !(scenario_.is_marathon && launch_.slack() == 0)) nodes.insert(task);
    }
    return nodes.size();
  }

  const Scenario& scenario_;
  const Launch& launch_;
  std::map<std::uint32_t, Duration> outages_;
  Duration server_outages_{};
  std::set<std::uint32_t> lost_;
  std::set<std::uint32_t> accounted_for_;
  std::size_t losses_ = 0;
  std::size_t unseen_losses_ = 0;
  std::set<std::uint32_t> failed_attempts_;
  TimePoint warned_until_ = TimePoint::min();
  bool server_is_lost_ = false;
  bool is_ended_ = false;
  bool has_quiet_exit_ = false;
  bool has_unseen_exit_ = false;
};

}  // namespace sdrv::simulation
