#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "proto/status.pb.h"
#include "tests/unit/simulation/ledger.h"
#include "tests/unit/simulation/process_group.h"

namespace sdrv::simulation {

/// Holds the invariants. It knows who everybody really is, and tells attempts apart by their
/// master port, since the simulation never hands out a port twice.
class Referee {
 public:
  explicit Referee(const Scenario& scenario) : scenario_(scenario) {
    for (const Launch& launch : scenario.launches) {
      accounts_.try_emplace(launch.id, scenario, launch);
    }
  }

  Ledger& LedgerOf(const std::string& world_id) { return accounts_.at(world_id).ledger; }
  ProcessGroup& GroupOf(const Identity& who, const pb::Assignment& assignment) {
    return accounts_.at(who.launch->id).groups[assignment.master_port()];
  }

  void OnAssigned(const Identity& who, const pb::Assignment& assignment) {
    Require(
        !who.launch->terms.check() || passed_checks_.contains(CheckOf(who, assignment.attempt())),
        "{} got ranks on a host that has not passed its check", who.Name());
    Attempt& attempt = attempts_[assignment.master_port()];
    if (attempt.empty()) unchecked_.push_back(&attempt);
    const auto [seat, is_new] = attempt.try_emplace(assignment.first_rank(), who, assignment);
    Require(is_new || seat->second.who.pid == who.pid, "{} and {} both got rank {}", who.Name(),
            seat->second.who.Name(), assignment.first_rank());
  }

  void OnCheckStarted(const Identity& who, std::uint32_t attempt) {
    const bool is_first = started_checks_.insert(CheckOf(who, attempt)).second;
    Require(is_first || !scenario_.faults.empty() || who.launch->by_hand,
            "{} checks a host that has been checked", who.Name());
  }
  void OnCheckPassed(const Identity& who, std::uint32_t attempt) {
    passed_checks_.insert(CheckOf(who, attempt));
  }

  /// Call when the server has dealt with an event: a start is whole, or it is early.
  void CheckStarts() {
    for (const Attempt* attempt : std::exchange(unchecked_, {})) {
      CheckRanks(*attempt);
      for (const auto& [rank, seat] : *attempt) CheckAgreement(attempt->begin()->second, seat);
      ++starts_;
      restarts_ += attempt->begin()->second.assignment.attempt() > 0 ? 1 : 0;
    }
  }

  /// Only a server knows how many calls a task has made.
  void OnServerLost() {
    calls_are_known_ = false;
    for (auto& [id, account] : accounts_) account.ledger.OnServerLost();
  }

  /// Somebody was given a reason for this world's failure.
  void OnExplained(const std::string& world_id, const std::string& text) {
    Require(!scenario_.calm(), "nothing went wrong, yet the log says: {}", text);
    explained_.insert(world_id);
  }

  /// sdrv has signalled a trainer that was running.
  void OnDisturbed(const Identity& who, const pb::Assignment& assignment) {
    // A world that started short of nodes may stop in order to grow.
    if (assignment.node_count() < who.launch->terms.max_nodes()) return;
    if (!GroupOf(who, assignment).formed()) return;  // They have timed out by themselves.
    Require(!LedgerOf(who.launch->id).MustNotDisturb(),
            "{} ends a healthy trainer, though only sdrv had trouble", who.Name());
  }

  void OnReport(const pb::WorldStatus& status, TimePoint now) {
    Account& account = accounts_.at(status.id());
    if (status.stage() == pb::WorldStatus::FAILED) {
      Require(status.has_first_failure(), "world {} failed, and its report does not say why",
              status.id());
      account.ledger.OnWorldFailed(status.released_ms() != 0, now);
    }
    if (scenario_.OnlyTrainersFail()) CheckBench(account, status);
    // With every member lost, the report is the only place left to name the cause.
    if (status.has_first_failure()) OnExplained(status.id(), status.first_failure().reason());
    if (status.stage() != pb::WorldStatus::FINISHED || !account.launch.supervised) return;
    account.ledger.OnWorldFinished();
    const std::string port = status.master().substr(status.master().rfind(':') + 1);
    Require(account.groups[std::stoul(port)].all_exited_well(),
            "world {} is reported as finished, but not all of its ranks did", status.id());
  }

  /// Call when all is over. Returns how many launches survived a fault, as they had to.
  std::uint64_t CheckSurvival() {
    std::uint64_t survivors = 0;
    for (const auto& [id, account] : accounts_) {
      if (!account.ledger.MustFinish()) continue;
      const auto finished = std::ranges::count_if(
          account.groups, [](const auto& item) { return item.second.finished(); });
      Require(finished >= account.launch.calls, "world {} did not survive what its terms cover",
              id);
      Require(account.launch.by_hand || account.failed_tasks.empty(),
              "world {} finished, yet {} failed", id, account.failed_tasks);
      survivors += scenario_.calm() ? 0 : 1;
      bad_hosts_survived_ += account.ledger.MustSurviveBadHost() ? 1 : 0;
    }
    return survivors;
  }

  /// A member that has been in its world, and in reach of it, has exited with a failure.
  void OnTaskFailed(const Identity& who) {
    accounts_.at(who.launch->id).failed_tasks += who.Name();
  }

  void OnExit(const Identity& who, int status, bool has_run) const {
    Require(status == 0 || explained_.contains(who.launch->id),
            "{} exited with status {}, and nobody said why", who.Name(), status);
    Require(
        status != 0 || has_run || who.launch->may_have_spares() || who.launch->terms.preemptible(),
        "{} exited with status 0, but never ran its command", who.Name());
  }

  std::uint64_t starts() const { return starts_; }
  std::uint64_t restarts() const { return restarts_; }
  std::uint64_t bad_hosts_survived() const { return bad_hosts_survived_; }
  bool has_blamed_program() const { return has_blamed_program_; }

 private:
  struct Seat {
    Identity who;
    pb::Assignment assignment;
  };
  struct Account {
    Account(const Scenario& scenario, const Launch& of) : launch(of), ledger(scenario, of) {}
    const Launch& launch;
    Ledger ledger;
    std::map<std::uint32_t, ProcessGroup> groups;  ///< By master port.
    std::string failed_tasks;
  };
  using Attempt = std::map<std::uint32_t, Seat>;  ///< By first rank.

  using Check = std::tuple<const Launch*, std::uint32_t, std::uint32_t, std::uint32_t>;

  static Check CheckOf(const Identity& who, std::uint32_t attempt) {
    return {who.launch, who.call, who.host, attempt};
  }

  /// A bad program ends, and leaves no host under suspicion.
  void CheckBench(const Account& account, const pb::WorldStatus& status) {
    const Launch& launch = account.launch;
    // A failure is also free if it meets a newcomer, for whom the world stops anyway.
    const std::size_t allowed = (2 * launch.terms.max_restarts()) + 1 + launch.tasks;
    Require(status.serial() > 1 || launch.calls > 1 || account.ledger.failed_attempts() <= allowed,
            "world {} restarts without end", launch.id);
    has_blamed_program_ = has_blamed_program_ || !status.bench().bugs().empty();
    for (const pb::Suspect& suspect : status.bench().suspects()) {
      const bool is_bad =
          scenario_.bad_host && suspect.host() == fmt::format("node{}", *scenario_.bad_host);
      const bool is_on_trial = scenario_.bad_rank && status.stage() != pb::WorldStatus::FAILED;
      Require(!suspect.benched() || is_bad || is_on_trial, "{} is benched, though it is sound",
              suspect.host());
    }
  }

  static void CheckRanks(const Attempt& attempt) {
    const Seat& first = attempt.begin()->second;
    const Launch& launch = *first.who.launch;
    const pb::Terms& terms = launch.terms;
    const bool keeps_index = launch.indexed && !terms.order_by_host() && terms.world_size() != 0;
    std::uint32_t next_rank = 0;
    std::set<std::uint32_t> tasks;
    std::map<std::uint32_t, std::uint32_t> ranks_on_host;
    for (const auto& [rank, seat] : attempt) {
      const std::string name = seat.who.Name();
      Require(rank == next_rank, "{} got rank {}, and nobody got {}", name, rank, next_rank);
      Require(!keeps_index || rank == seat.who.task * launch.ranks_per_task,
              "{} got rank {}, which is not its launcher's", name, rank);
      Require(tasks.insert(seat.who.task).second || !launch.indexed, "{} has a twin", name);
      Require(seat.assignment.first_local_rank() == ranks_on_host[seat.who.host],
              "{} got the wrong local rank", name);
      ranks_on_host[seat.who.host] += launch.ranks_per_task;
      next_rank += launch.ranks_per_task;
    }
    const bool complete = terms.world_size() != 0 ? next_rank == terms.world_size()
                                                  : attempt.size() >= terms.min_nodes() &&
                                                        attempt.size() <= terms.max_nodes();
    Require(complete && next_rank == first.assignment.world_size(),
            "world {} was started with {} ranks", launch.id, next_rank);
  }

  void CheckAgreement(const Seat& first, const Seat& other) const {
    Require(first.who.launch == other.who.launch &&
                (first.who.call == other.who.call || !calls_are_known_),
            "{} is in the world of {}", other.who.Name(), first.who.Name());
    const auto shared = [](const pb::Assignment& a) {
      return std::tuple(a.attempt(), a.world_size(), a.node_count(), a.max_local_size(),
                        a.master_addr(), a.rank0_addr(),
                        std::vector(a.reserved_ports().begin(), a.reserved_ports().end()));
    };
    Require(shared(first.assignment) == shared(other.assignment), "{} and {} disagree",
            first.who.Name(), other.who.Name());
  }

  const Scenario& scenario_;
  std::map<std::string, Account> accounts_;
  std::map<std::uint32_t, Attempt> attempts_;
  std::vector<const Attempt*> unchecked_;
  std::set<std::string> explained_;
  std::set<Check> started_checks_;
  std::set<Check> passed_checks_;
  std::uint64_t bad_hosts_survived_ = 0;
  bool has_blamed_program_ = false;
  bool calls_are_known_ = true;
  std::uint64_t starts_ = 0;
  std::uint64_t restarts_ = 0;
};

}  // namespace sdrv::simulation
