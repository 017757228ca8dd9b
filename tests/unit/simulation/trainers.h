#pragma once

#include <csignal>
#include <functional>
#include <set>

#include "tests/unit/simulation/stage.h"

namespace sdrv::simulation {

/// One member's trainers in one attempt.
class Trainers {
 public:
  using OnEnded = std::function<void(const pb::RankEnded&)>;

  Trainers(Stage& stage, const Identity& who, const pb::Assignment& assignment, OnEnded on_ended)
      : stage_(stage),
        host_(who.host),
        assignment_(assignment),
        on_ended_(std::move(on_ended)),
        ledger_(stage.referee.LedgerOf(who.launch->id)),
        group_(stage.referee.GroupOf(who, assignment)) {
    for (std::uint32_t i = 0; i < who.launch->ranks_per_task; ++i) {
      const std::uint32_t rank = assignment.first_rank() + i;
      running_.insert(rank);
      group_.Join(assignment.world_size(), {[this, rank] { Train(rank); },
                                            [this, rank] {
                                              if (!stage_.scenario.peers_hang) FailAsVictim(rank);
                                            }});
      TimeOutIfAllowed(rank);
    }
  }

  const pb::Assignment& assignment() const { return assignment_; }
  bool running() const { return !running_.empty(); }

  /// They die with their host or their supervisor.
  void Vanish() {
    if (!std::exchange(running_, {}).empty()) group_.Break();
  }

  void CutOff() { group_.Break(); }

  void Signal(int signal) {
    const bool ignored = signal != SIGKILL && stage_.dice.Percent(signal == SIGUSR1 ? 85 : 20);
    if (ignored) return;
    if (signal == SIGUSR1 && running()) ledger_.OnEnded();
    pb::RankEnded ended;
    const bool saves = signal != SIGKILL && stage_.dice.Percent(40);
    saves ? ended.set_exit_code(stage_.dice.Percent(50) ? 0 : 128 + signal)
          : ended.set_signal(signal);
    if (ended.has_exit_code() && ended.exit_code() == 0) ledger_.OnQuietExit();
    for (const std::uint32_t rank : running_) {
      stage_.timeline.After(stage_.dice.UpTo(saves ? 5s : 200ms), [=, this] { End(rank, ended); });
    }
  }

 private:
  static constexpr Duration kCollectiveTimeout = 90s;

  bool IsDoomed(std::uint32_t rank) const {
    const Scenario& scenario = stage_.scenario;
    return scenario.bad_host == host_ || scenario.bad_rank == rank || scenario.bad_rank == 2U;
  }

  void Train(std::uint32_t rank) {
    const Scenario& scenario = stage_.scenario;
    const Duration time = scenario.is_marathon ? kLongOutage + 100s : 0s;
    stage_.timeline.After(time + stage_.dice.UpTo(scenario.run_time), [this, rank] {
      if (group_.broken() || !running_.contains(rank)) return;
      const bool fails = IsDoomed(rank) || stage_.dice.Percent(stage_.scenario.failure_percent);
      if (fails) ledger_.OnTrainerFailed(assignment_.master_port());
      pb::RankEnded ended;
      ended.set_exit_code(fails ? 7 : 0);
      End(rank, ended, !fails);
    });
  }

  void FailAsVictim(std::uint32_t rank) {
    pb::RankEnded ended;
    ended.set_exit_code(1);
    ended.set_error("Connection closed by peer");
    stage_.timeline.After(stage_.dice.UpTo(2s), [=, this] { End(rank, ended); });
  }

  void TimeOutIfAllowed(std::uint32_t rank) {
    stage_.timeline.After(kCollectiveTimeout, [this, rank] {
      if (!running_.contains(rank)) return;
      const bool is_stuck = group_.broken() || !group_.formed();
      is_stuck && !ledger_.MustEndStragglers() ? FailAsVictim(rank) : TimeOutIfAllowed(rank);
    });
  }

  void End(std::uint32_t rank, pb::RankEnded ended, bool has_finished = false) {
    if (running_.erase(rank) == 0) return;
    if (ended.has_exit_code() && ended.exit_code() == 0) group_.OnExitedWell(has_finished);
    if (!has_finished) group_.Break();
    ended.set_rank(rank);
    on_ended_(ended);
  }

  Stage& stage_;
  std::uint32_t host_;
  pb::Assignment assignment_;
  OnEnded on_ended_;
  Ledger& ledger_;
  ProcessGroup& group_;
  std::set<std::uint32_t> running_;
};

}  // namespace sdrv::simulation
