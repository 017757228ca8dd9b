#pragma once

#include <deque>

#include "tests/unit/simulation/client.h"

namespace sdrv::simulation {

/// One seed's story: it starts the tasks, brings on the faults, and sees that all comes to an end.
class Run {
 public:
  Run(std::uint64_t seed, bool traced) : stage_(seed, traced) {}

  /// Throws a Violation.
  void Play() {
    const Scenario& scenario = stage_.scenario;
    for (const Launch& launch : scenario.launches) StartTasks(launch);
    for (const Fault fault : scenario.faults) {
      // Half of them come while the world assembles, where the races are.
      const Duration span = scenario.start_spread + (6 * scenario.max_latency) +
                            (dice().Percent(50) ? 0s : 2 * scenario.run_time + 3s);
      stage_.timeline.After((scenario.is_marathon ? 30s : 0s) + dice().UpTo(span),
                            [this, fault] { Inflict(fault); });
    }
    stage_.timeline.Run(kHorizon);
    for (const Client& client : clients_) {
      Require(!client.alive(), "{} waits for ever", client.who().Name());
    }
    Require(server_.idle(), "a world outlives all of its members");
    survivors_ = stage_.referee.CheckSurvival();
  }

  const Referee& referee() const { return stage_.referee; }
  std::uint64_t survivors() const { return survivors_; }

 private:
  static constexpr Duration kHorizon = 26h;
  static constexpr Duration kKeepalive = 3 * kTimeout;

  Dice& dice() { return stage_.dice; }

  void StartTasks(const Launch& launch) {
    stage_.timeline.Trace(
        launch.id,
        fmt::format("{} tasks, by hand {}, supervised {}, size {}, nodes {}:{}, restarts {}, "
                    "preemptible {}, continue {}, calls {}, check {}",
                    launch.tasks, launch.by_hand, launch.supervised, launch.terms.world_size(),
                    launch.terms.min_nodes(), launch.terms.max_nodes(), launch.terms.max_restarts(),
                    launch.terms.preemptible(), launch.terms.continue_on_failure(), launch.calls,
                    launch.terms.check()));
    for (std::uint32_t task = 0; task < launch.tasks; ++task) {
      const std::uint32_t host = launch.supervised ? task : dice().Between(0, 2);
      const bool lacks_program = dice().Percent(stage_.scenario.obstacle_percent);
      if (lacks_program) stage_.referee.LedgerOf(launch.id).OnObstacle(task);
      const Identity who{
          .launch = &launch, .task = task, .host = host, .lacks_program = lacks_program};
      tasks_.push_back(who);
      StartAfter(dice().UpTo(stage_.scenario.start_spread), who);
    }
  }

  void StartAfter(Duration delay, Identity who) {
    who.pid = ++last_pid_;
    stage_.timeline.After(delay, [this, who] {
      if (dead_hosts_.contains(who.host)) return;
      clients_.emplace_back(stage_, server_, who, [this, next = who]() mutable {
        if (++next.call < next.launch->calls) StartAfter(dice().UpTo(20ms), next);
      });
    });
  }

  void Inflict(Fault fault) {
    if (clients_.empty()) return;
    Client& victim = clients_[dice().Between(0, clients_.size() - 1)];
    const Identity& who = victim.who();
    stage_.timeline.Trace(who.Name(), fmt::format("meets fault {}", static_cast<int>(fault)));
    switch (fault) {
      case Fault::kReset:
        return victim.ResetConnection();
      case Fault::kRefusal:
        stage_.network.Refuse(who.host, Outage(who.host, 4s));
        return ForClientsOn(who.host, [](Client& client) { client.ResetConnection(); });
      case Fault::kPartition:
        return stage_.network.CutOff(who.host, Outage(who.host, kShortOutage));
      case Fault::kLongPartition:
        return CutOffForLong(who.host);
      case Fault::kServerStall:
        return stage_.network.StallServer(ServerOutage());
      case Fault::kBlackout:
        return CutOffAll(ServerOutage());
      case Fault::kCrash:
        return Crash(victim);
      case Fault::kHostDeath:
        return KillHost(who.host);
      case Fault::kTermToOne:
        return Preempt(victim);
      case Fault::kDuplicate:
        if (!who.launch->by_hand) return;
        LedgerOf(who).OnEnded();
        return StartAfter(dice().UpTo(100ms), who);
      case Fault::kWarning:
        return SignalAll(*who.launch, SIGUSR1);
      case Fault::kTermToAll:
        return SignalAll(*who.launch, SIGTERM);
      case Fault::kInterrupt:
        return SignalAll(*who.launch, SIGINT);
      case Fault::kAbort:
        LedgerOf(who).OnEnded();
        return server_.Abort(who.launch->id);
      case Fault::kServerLoss:
        return KillServer();
    }
  }

  Ledger& LedgerOf(const Identity& who) { return stage_.referee.LedgerOf(who.launch->id); }

  void ForClientsOn(std::uint32_t host, const std::function<void(Client&)>& act) {
    for (Client& client : clients_) {
      if (client.alive() && client.who().host == host) act(client);
    }
  }

  /// Returns when it ends.
  TimePoint Outage(std::uint32_t host, Duration longest, Duration shortest = 0s) {
    const Duration length = shortest + dice().UpTo(longest - shortest);
    for (const Identity& task : tasks_) {
      if (task.host == host) LedgerOf(task).OnOutage(task.task, length);
    }
    return stage_.timeline.now() + length;
  }

  /// Half of these cut the trainers' own network too.
  void CutOffForLong(std::uint32_t host) {
    stage_.network.CutOff(host, Outage(host, kLongOutage));
    if (stage_.scenario.is_marathon || dice().Percent(50)) return;
    stage_.network.CutOff(host, Outage(host, kLongOutage, 3 * kShortOutage));
    ForClientsOn(host, [this](Client& client) {
      if (client.who().launch->by_hand) LedgerOf(client.who()).OnEnded();
      LedgerOf(client.who()).OnNodeLost(client.who().task, false);
      client.CutOffTrainers();
    });
  }

  /// Returns when it ends.
  TimePoint ServerOutage() {
    const Duration length = dice().UpTo(kShortOutage);
    for (const Launch& launch : stage_.scenario.launches) {
      stage_.referee.LedgerOf(launch.id).OnServerOutage(length);
    }
    return stage_.timeline.now() + length;
  }

  void CutOffAll(TimePoint until) {
    for (std::uint32_t host = 0; host < kHosts; ++host) stage_.network.CutOff(host, until);
  }

  void KillServer() {
    server_.Crash();
    stage_.referee.OnServerLost();
    if (dice().Percent(60)) stage_.timeline.After(dice().UpTo(5s), [this] { server_.Boot(); });
  }

  void Crash(Client& victim) {
    if (!victim.alive()) return;
    const Identity& who = victim.who();
    const bool reset = dice().Percent(15);
    LedgerOf(who).OnNodeLost(who.task, victim.in_touch() && !reset);
    victim.Crash(reset);
    Replace(who, dice().UpTo(5s));
  }

  void Preempt(Client& victim) {
    if (!victim.alive()) return;
    const Identity& who = victim.who();
    LedgerOf(who).OnNodeLost(who.task, victim.in_touch());
    if (!who.launch->terms.preemptible() || who.launch->by_hand) LedgerOf(who).OnEnded();
    victim.Receive(SIGTERM);
    Replace(who, dice().UpTo(15s));
  }

  /// Only TCP's keepalive tells the server.
  void KillHost(std::uint32_t host) {
    if (!dead_hosts_.insert(host).second) return;
    stage_.network.CutOff(host, kNever);
    ForClientsOn(host, [](Client& client) { client.Crash(false); });
    for (Connection& connection : stage_.network.connections()) {
      if (connection.client.host == host) {
        stage_.timeline.After(kKeepalive, [&connection] { connection.up.End(false); });
      }
    }
    for (Identity task : std::vector(tasks_)) {
      if (task.host != host) continue;
      LedgerOf(task).OnNodeLost(task.task, false);
      task.host = kHosts - 1 - (dead_hosts_.contains(kHosts - 1) ? 1 : 0);
      tasks_.push_back(task);
      Replace(task, 15s + dice().UpTo(10s));
    }
  }

  /// Whoever started a task by hand starts it again.
  void Replace(const Identity& who, Duration delay) {
    if (who.launch->by_hand) StartAfter(delay, who);
  }

  /// A scheduler's signals are not quite simultaneous.
  void SignalAll(const Launch& launch, int signal) {
    for (Client& client : clients_) {
      if (client.who().launch != &launch) continue;
      stage_.timeline.After(dice().UpTo(300ms), [this, &client, signal] {
        if (!client.alive()) return;
        Ledger& ledger = LedgerOf(client.who());
        if (signal != SIGUSR1 || !client.who().launch->supervised) ledger.OnEnded();
        if (client.has_run()) ledger.OnWarning(stage_.timeline.now());
        client.Receive(signal);
      });
    }
  }

  Stage stage_;
  Server server_{stage_};
  std::deque<Client> clients_;
  std::vector<Identity> tasks_;
  std::set<std::uint32_t> dead_hosts_;
  std::uint64_t survivors_ = 0;
  std::uint32_t last_pid_ = 0;
};

}  // namespace sdrv::simulation
