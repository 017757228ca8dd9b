#pragma once

#include <unistd.h>

#include <deque>
#include <map>
#include <optional>

#include "client/connect/search.h"
#include "server/services/claims.h"
#include "tests/unit/rendezvous/simulation/timeline.h"

namespace sdrv::simulation {

/// One seed's story of members who look for their server, and start one if there is none. Search,
/// Claims and the kernel's lock are real; ports, processes and time are not.
class Election {
 public:
  Election(std::uint64_t seed, bool traced) : dice_(seed), timeline_(traced) {}

  /// Throws a Violation.
  void Play() {
    for (std::uint32_t i = dice_.Between(0, 3); i > 0; --i) Soon([this] { AddStranger(); });
    if (port_is_named_ && dice_.Percent(70)) Soon([this] { Boot(kPorts.front()); });
    for (std::uint32_t i = dice_.Between(2, 6); i > 0; --i) {
      Soon([this, is_local = i == 1 || dice_.Percent(30)] { AddSeeker(is_local); });
    }
    for (std::uint32_t i = dice_.Between(0, 4); i > 0; --i) Soon([this] { InflictFault(); });

    timeline_.Run(kHorizon);
    for (const Seeker& seeker : seekers_) {
      Require(seeker.link != nullptr, "{} never found a server", seeker.name);
    }
  }

  /// How often a server turned a member away because another had the world.
  std::uint64_t rivalries() const { return rivalries_; }

 private:
  static inline const std::vector<std::uint16_t> kPorts{1, 2, 3, 4, 5, 6};
  static constexpr Duration kHorizon = 2min;

  struct Seeker;
  struct Daemon;

  /// A connection, from the knock on. `server` is set once that has admitted the member.
  struct Knock {
    Seeker& seeker;
    std::size_t target;
    bool abandoned = false;
    Daemon* server = nullptr;
  };

  struct Daemon {
    std::uint16_t port;
    server::Claims claims;
    std::map<Knock*, server::Claims::Hold> members;
    TimePoint stalled_until;
  };

  struct Seeker {
    std::string name;
    bool is_local;  ///< On the server's host.
    std::optional<client::Search> search;
    std::map<std::size_t, Knock*> probes;
    Knock* link = nullptr;
    std::optional<Alarm> alarm;
  };

  TimePoint now() const { return timeline_.now(); }
  void Soon(Timeline::Event event) { timeline_.After(dice_.UpTo(spread_), std::move(event)); }
  void Transmit(Timeline::Event event) { timeline_.After(dice_.UpTo(latency_), std::move(event)); }
  bool IsFree(std::uint16_t port) const {
    return !servers_.contains(port) && !stranger_is_silent_.contains(port);
  }

  void AddStranger() {
    const auto port = static_cast<std::uint16_t>(dice_.Between(1, 3));
    if (!IsFree(port)) return;
    stranger_is_silent_[port] = dice_.Percent(50);
    if (dice_.Percent(30)) Soon([this, port] { stranger_is_silent_.erase(port); });
  }

  Daemon* Boot(std::uint16_t port) {
    if (!IsFree(port)) return nullptr;
    timeline_.Trace("a server", fmt::format("listens on port {}", port));
    Daemon& server = servers_.emplace(port, Daemon{.port = port}).first->second;
    if (dice_.Percent(30)) server.stalled_until = now() + dice_.UpTo(8s);
    return &server;
  }

  void InflictFault() {
    if (servers_.empty()) return;
    Daemon& server = std::next(servers_.begin(), dice_.Between(0, servers_.size() - 1))->second;
    if (dice_.Percent(50)) {
      timeline_.Trace("a server", fmt::format("stalls on port {}", server.port));
      server.stalled_until = now() + dice_.UpTo(8s);
      return;
    }
    for (Knock& knock : knocks_) {
      if (knock.server == &server) Break(knock);
    }
    if (dice_.Percent(50)) return;
    timeline_.Trace("a server", fmt::format("dies on port {}", server.port));
    servers_.erase(std::uint16_t{server.port});
  }

  // The rest stands in for client::Connector and server::ControlService.

  void AddSeeker(bool is_local) {
    Seeker& seeker =
        seekers_.emplace_back(Seeker{fmt::format("member {}", seekers_.size()), is_local});
    seeker.alarm.emplace(timeline_, seeker.name, [this, &seeker] { Step(seeker); });
    BeginSearch(seeker);
  }

  void BeginSearch(Seeker& seeker) {
    seeker.link = nullptr;
    seeker.search.emplace(kPorts, 4, dice_.Between(1, 1000), now());
    seeker.search->AddAddress(IpAddress::Loopback(), now());
    Step(seeker);
  }

  void Step(Seeker& seeker) {
    if (seeker.link != nullptr) return;
    client::Search& search = *seeker.search;
    if (seeker.is_local && (!port_is_named_ || now() >= search.FirstPortRuledOutAt()))
      Stand(seeker);
    while (const auto target = search.Overdue(now())) {
      Abandon(*seeker.probes.extract(*target).mapped());
      search.OnRejected(*target, {Rejection::kStranger, "no answer"}, now());
    }
    while (const auto target = search.TakeDue(now())) {
      Knock& knock = *(seeker.probes[*target] = &knocks_.emplace_back(Knock{seeker, *target}));
      Transmit([this, &knock] { Arrive(knock); });
    }
    seeker.alarm->RingBy(search.NextDeadline());
  }

  void Stand(Seeker& seeker) {
    Fd lock = TryClaim(claim_);
    if (!lock) return;
    const auto port = std::ranges::find_if(kPorts, [&](std::uint16_t p) { return IsFree(p); });
    Require(port != kPorts.end(), "servers have taken all ports");
    Boot(*port)->claims.Inherit(claim_, std::move(lock));
    seeker.search->Expect(*port, now());
  }

  void Arrive(Knock& knock) {
    const std::uint16_t port = kPorts[knock.target];
    if (knock.abandoned || (stranger_is_silent_.contains(port) && stranger_is_silent_[port])) {
      return;
    }
    if (!servers_.contains(port)) {
      return Reject(knock, IsFree(port) ? Rejection::kUnreachable : Rejection::kStranger);
    }
    Daemon& server = servers_.at(port);
    if (now() < server.stalled_until) {
      return timeline_.At(server.stalled_until, [this, &knock] { Arrive(knock); });
    }

    auto hold = server.claims.Take(claim_);
    if (!hold) {
      ++rivalries_;
      return Reject(knock, Rejection::kStranger);
    }
    timeline_.Trace(knock.seeker.name, fmt::format("is admitted on port {}", port));
    knock.server = &server;
    server.members[&knock] = std::move(hold);
    for (const auto& [other_port, other] : servers_) {
      Require(&other == &server || other.members.empty(),
              "the servers on ports {} and {} both have members of the world", port, other_port);
    }
    Transmit([this, &knock] { OnAdmitted(knock); });
  }

  void OnAdmitted(Knock& knock) {
    if (knock.abandoned || knock.server == nullptr) return;
    knock.seeker.link = &knock;
    for (const auto& [target, other] : std::exchange(knock.seeker.probes, {})) {
      if (other != &knock) Abandon(*other);
    }
  }

  void Reject(Knock& knock, Rejection::Kind kind) {
    Transmit([this, &knock, kind] {
      if (std::exchange(knock.abandoned, true)) return;
      Seeker& seeker = knock.seeker;
      if (seeker.link == &knock) return BeginSearch(seeker);
      seeker.probes.erase(knock.target);
      seeker.search->OnRejected(knock.target, {kind}, now());
      Step(seeker);
    });
  }

  void Abandon(Knock& knock) {
    knock.abandoned = true;
    Transmit([&knock] { Detach(knock); });
  }

  void Break(Knock& knock) {
    Detach(knock);
    Reject(knock, Rejection::kStranger);
  }

  static void Detach(Knock& knock) {
    if (Daemon* const server = std::exchange(knock.server, nullptr)) server->members.erase(&knock);
  }

  Dice dice_;
  Timeline timeline_;
  std::string claim_ = fmt::format("simulation-{}", getpid());
  bool port_is_named_ = dice_.Percent(70);
  Duration spread_ = dice_.Percent(50) ? 100ms : 6s;
  Duration latency_ = dice_.Percent(50) ? 5ms : 800ms;

  std::map<std::uint16_t, bool> stranger_is_silent_;
  std::map<std::uint16_t, Daemon> servers_;
  std::deque<Seeker> seekers_;
  std::deque<Knock> knocks_;
  std::uint64_t rivalries_ = 0;
};

}  // namespace sdrv::simulation
