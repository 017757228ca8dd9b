#pragma once

#include <deque>

#include "tests/unit/rendezvous/simulation/client.h"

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
      const Duration span = scenario.start_spread + (2 * scenario.max_latency) +
                            (dice().Percent(50) ? 0s : 2 * scenario.run_time);
      stage_.timeline.After(dice().UpTo(span), [this, fault] { Inflict(fault); });
    }
    stage_.timeline.Run(kHorizon);
    for (const Client& client : clients_) {
      Require(!client.alive(), "{} waits for ever", client.who().Name());
    }
    Require(server_.idle(), "a world outlives all of its members");
  }

  const Referee& referee() const { return stage_.referee; }

 private:
  static constexpr Duration kHorizon = 10min;
  static constexpr Duration kKeepalive = 3 * kTimeout;

  Dice& dice() { return stage_.dice; }

  void StartTasks(const Launch& launch) {
    stage_.timeline.Trace(
        launch.id,
        fmt::format("{} tasks, by hand {}, supervised {}, size {}, nodes {}:{}, restarts {}",
                    launch.tasks, launch.by_hand, launch.supervised, launch.terms.world_size(),
                    launch.terms.min_nodes(), launch.terms.max_nodes(),
                    launch.terms.max_restarts()));
    for (std::uint32_t task = 0; task < launch.tasks; ++task) {
      const std::uint32_t host = launch.supervised ? task : dice().Between(0, 2);
      StartAfter(stage_.scenario.start_spread, {.launch = &launch, .task = task, .host = host});
    }
  }

  void StartAfter(Duration at_most, Identity who) {
    who.pid = ++last_pid_;
    stage_.timeline.After(dice().UpTo(at_most), [this, who] {
      if (dead_hosts_.contains(who.host)) return;
      clients_.emplace_back(stage_, server_, who, [this, next = who]() mutable {
        if (++next.call < next.launch->calls) StartAfter(20ms, next);
      });
    });
  }

  void Inflict(Fault fault) {
    if (clients_.empty()) return;
    Client& victim = clients_[dice().Between(0, clients_.size() - 1)];
    const Identity& who = victim.who();
    stage_.timeline.Trace(who.Name(), fmt::format("meets fault {}", static_cast<int>(fault)));
    switch (fault) {
      case Fault::kCrash:
        if (!victim.alive()) return;
        victim.Crash();
        if (who.launch->by_hand) StartAfter(5s, who);
        return;
      case Fault::kHostDeath:
        return KillHost(who);
      case Fault::kReset:
        return victim.ResetConnection();
      case Fault::kPartition:
        return stage_.network.CutOff(who.host, stage_.timeline.now() + dice().UpTo(25s));
      case Fault::kDuplicate:
        if (who.launch->by_hand) StartAfter(100ms, who);
        return;
      case Fault::kSignal:
        for (Client& client : clients_) {
          if (client.alive() && client.who().launch == who.launch) client.Terminate();
        }
        return;
      case Fault::kAbort:
        return server_.Abort(who.launch->id);
      case Fault::kServerLoss:
        server_.Crash();
        if (dice().Percent(60)) stage_.timeline.After(dice().UpTo(5s), [this] { server_.Boot(); });
        return;
    }
  }

  /// Only TCP's keepalive tells the server. Whoever started the task by hand may do so again
  /// elsewhere.
  void KillHost(Identity who) {
    dead_hosts_.insert(who.host);
    stage_.network.CutOff(who.host, kNever);
    for (Client& client : clients_) {
      if (client.alive() && client.who().host == who.host) client.Crash();
    }
    for (Connection& connection : stage_.network.connections()) {
      if (connection.client.host == who.host) {
        stage_.timeline.After(kKeepalive, [&connection] { connection.up.End(); });
      }
    }
    who.host = kHosts - 1;
    if (who.launch->by_hand) StartAfter(20s, who);
  }

  Stage stage_;
  Server server_{stage_};
  std::deque<Client> clients_;
  std::set<std::uint32_t> dead_hosts_;
  std::uint32_t last_pid_ = 0;
};

}  // namespace sdrv::simulation
