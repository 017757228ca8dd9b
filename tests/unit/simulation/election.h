#pragma once

#include <unistd.h>

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "client/connect/connector.h"
#include "server/services/claims.h"
#include "tests/unit/simulation/timeline.h"

namespace sdrv::simulation {

/// One seed's story of members who look for their server, and start one if there is none.
/// Connector, Claims and the kernel's lock are real; ports, processes and time are not.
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
    std::uint16_t port;
    bool abandoned = false;
    Daemon* server = nullptr;
  };

  struct Daemon {
    std::uint16_t port;
    server::Claims claims;
    std::map<Knock*, server::Claims::Hold> members;
    TimePoint stalled_until;
  };

  /// It stands in for client::Dialer. Its world never starts, so the Member has nothing to do.
  struct Seeker final : client::ConnectorEffects, client::MemberEffects {
    Seeker(Election& of, bool local)
        : election(of),
          name(fmt::format("member {}", of.seekers_.size())),
          is_local(local),
          key_is_read_at(of.now() + (of.dice_.Percent(20) ? of.dice_.UpTo(8s) : 0s)) {}

    void StartProbe(std::size_t probe, const IpAddress&, std::uint16_t port,
                    std::optional<std::uint64_t>) override {
      Knock& knock = *(probes[probe] = &election.knocks_.emplace_back(Knock{*this, probe, port}));
      election.Transmit([this, &knock] { election.Arrive(knock); });
    }
    void EndProbe(std::size_t probe) override { election.Abandon(*probes.extract(probe).mapped()); }
    bool HasReachedListener(std::size_t probe) const override {
      return !election.IsFree(probes.at(probe)->port);
    }
    void LookUp(const std::string&) override {
      election.Transmit([this] {
        connector.OnResolved({*IpAddress::FromText("10.0.0.1")}, "", election.now());
        election.Step(*this);
      });
    }
    std::optional<std::uint16_t> Spawn(std::uint16_t) override { return election.Stand(); }
    void Warn(const std::string& text) override { election.timeline_.Trace(name, text); }
    std::string AwaitedFile() const override {
      return election.now() < key_is_read_at ? "key" : "";
    }
    std::string Explain(const std::string&, const Rejection& why) const override {
      return why.reason;
    }
    bool IsOwnAddress(const IpAddress&) const override { return is_local; }
    bool SpeaksForHost() override { return true; }
    std::int64_t UnixMillis() const override { return 0; }

    void Send(const pb::ClientMessage&) override {}
    void HangUp(bool) override { throw Violation(name + " hangs up"); }
    void Print(const pb::Notice&) override {}
    void StartCheck() override {}
    pb::Ports Reserve(std::uint32_t) override { return {}; }
    std::vector<std::uint32_t> Start(const pb::Assignment&) override { return {}; }
    void Signal(int) override {}
    void Look() override {}
    void ReadReport(const std::string&) override {}

    Election& election;
    std::string name;
    bool is_local;  ///< On the server's host.
    TimePoint key_is_read_at;
    client::Member member{*this, election.plan_.join, {}, 0s, election.now()};
    client::Connector connector{*this, member, election.plan_, {}, election.dice_.Between(1, 1000)};
    std::map<std::size_t, Knock*> probes;
    Knock* link = nullptr;
    Alarm alarm{election.timeline_, name, [this] { election.Step(*this); }};
  };

  static client::Plan PlanFor(bool port_is_named) {
    client::Plan plan{.members = 4, .endpoint = {"head"}, .ports = kPorts};
    if (port_is_named) plan.endpoint.port = kPorts.front();
    plan.join.set_timeout_ms(Duration(2 * kHorizon).count());
    plan.join.set_heartbeat_ms(Duration(2 * kHorizon).count());
    return plan;
  }

  TimePoint now() const { return timeline_.now(); }
  void Soon(Timeline::Event event) { timeline_.After(dice_.UpTo(spread_), std::move(event)); }
  void Transmit(Timeline::Event event) { timeline_.After(dice_.UpTo(latency_), std::move(event)); }
  bool IsFree(std::uint16_t port) const {
    return !servers_.contains(port) && !stranger_is_silent_.contains(port);
  }

  void AddStranger() {
    const auto port = static_cast<std::uint16_t>(dice_.Between(1, 3));
    // One that at once took a dead server's port could not be told from that server in trouble.
    if (!IsFree(port) || had_a_server_.contains(port)) return;
    stranger_is_silent_[port] = dice_.Percent(50);
    if (dice_.Percent(30)) Soon([this, port] { stranger_is_silent_.erase(port); });
  }

  Daemon* Boot(std::uint16_t port) {
    if (!IsFree(port)) return nullptr;
    timeline_.Trace("a server", fmt::format("listens on port {}", port));
    had_a_server_.insert(port);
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

  void AddSeeker(bool is_local) {
    Seeker& seeker = seekers_.emplace_back(*this, is_local);
    timeline_.At(seeker.key_is_read_at, [this, &seeker] { Step(seeker); });
    Step(seeker);
  }

  void Step(Seeker& seeker) {
    seeker.connector.Step(now());
    seeker.alarm.RingBy(seeker.connector.NextDeadline());
  }

  // The rest stands in for client::SpawnServer and server::ControlService.

  std::optional<std::uint16_t> Stand() {
    Fd lock = TryClaim(claim_);
    if (!lock) return std::nullopt;
    const auto port = std::ranges::find_if(kPorts, [&](std::uint16_t p) { return IsFree(p); });
    Require(port != kPorts.end(), "servers have taken all ports");
    Boot(*port)->claims.Inherit(claim_, std::move(lock));
    return *port;
  }

  void Arrive(Knock& knock) {
    const std::uint16_t port = knock.port;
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
    knock.seeker.connector.OnAdmitted(knock.target, {kRevision}, now());
  }

  void Reject(Knock& knock, Rejection::Kind kind) {
    Transmit([this, &knock, kind] {
      if (std::exchange(knock.abandoned, true)) return;
      Seeker& seeker = knock.seeker;
      if (seeker.link == &knock) {
        seeker.link = nullptr;
        seeker.member.OnDisconnected(false, now());
      } else {
        seeker.probes.erase(knock.target);
        seeker.connector.OnRejected(
            knock.target, {.kind = kind, .port_is_closed = kind == Rejection::kUnreachable}, now());
      }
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
  client::Plan plan_ = PlanFor(port_is_named_);
  Duration spread_ = dice_.Percent(50) ? 100ms : 6s;
  Duration latency_ = dice_.Percent(50) ? 5ms : 800ms;

  std::map<std::uint16_t, bool> stranger_is_silent_;
  std::map<std::uint16_t, Daemon> servers_;
  std::set<std::uint16_t> had_a_server_;
  std::deque<Seeker> seekers_;
  std::deque<Knock> knocks_;
  std::uint64_t rivalries_ = 0;
};

}  // namespace sdrv::simulation
