#pragma once

#include <csignal>

#include "client/connect/connector.h"
#include "common/base/error.h"
#include "tests/unit/succession/host_server.h"

namespace sdrv::succession {

/// A supervisor with one rank: the real Member and Connector, and a fake trainer.
class Node final : public client::MemberEffects, public client::ConnectorEffects {
 public:
  Node(Job& job, std::deque<HostServer>& servers, std::deque<Node>& nodes, HostId host)
      : job_(job), servers_(servers), nodes_(nodes), host_(host) {
    job_.timeline.After(job_.dice.UpTo(100ms), [this] { AfterEvent(); });
  }

  bool alive() const { return alive_; }
  bool trains() const { return group_ != nullptr; }
  const std::optional<int>& exit_status() const { return member_.exit_status(); }

  void Vanish() {
    alive_ = false;
    if (Group* const group = std::exchange(group_, nullptr)) Break(*group);
  }
  void FailTrainer() { EndTrainer(7); }
  void ResetConnection() {
    if (wire_ == nullptr) return;
    job_.mesh.End(wire_->up, true);
    job_.mesh.End(wire_->down, true);
  }
  /// The trainers have no way around a cut that lasts.
  void CheckNetwork() {
    const auto is_cut = [&](HostId other) { return job_.mesh.IsCutForGood(host_, other); };
    if (trains() && std::ranges::any_of(group_->started, is_cut)) Break(*group_);
  }

  void Send(const pb::ClientMessage& message) override { job_.mesh.Send(wire_->up, message); }
  void HangUp(bool reset) override {
    if (Wire* const wire = std::exchange(wire_, nullptr)) {
      wire->down.open = false;
      job_.mesh.End(wire->up, reset);
    }
  }
  void Print(const pb::Notice& notice) override { Trace(notice.text()); }
  pb::Ports Reserve(std::uint32_t count) override {
    pb::Ports ports;
    while (std::cmp_less(ports.ports_size(), count)) ports.add_ports(++job_.last_port);
    return ports;
  }

  std::vector<std::uint32_t> Start(const pb::Assignment& assignment) override {
    Trace(fmt::format("starts rank {} of {} in attempt {}", assignment.first_rank(),
                      assignment.world_size(), assignment.attempt()));
    rank_ = assignment.first_rank();
    Group* const group = group_ = &job_.GroupOf(assignment);
    Require(group->started.insert(host_).second, "{} runs an attempt again", name_);
    CheckNetwork();
    if (group->broken) OnBroken();
    After(kCollectiveTimeout, [this] { EndTrainer(1, "Timed out"); });
    if (group->started.size() < group->size) return {1};
    const TimePoint end = std::max(now(), TimePoint() + kTimeOfFaults) + job_.dice.UpTo(8s);
    for (const HostId host : group->started) {
      Node& peer = nodes_[host];
      if (peer.group_ != group) continue;
      peer.After(Elapsed(now(), end), [&peer, group] {
        if (!group->broken) peer.EndTrainer(0);
      });
    }
    return {1};
  }

  void Signal(int) override {
    Require(!trains() || !job_.only_servers_die || job_.terms.server_store() ||
                group_->size < job_.terms.max_nodes(),
            "{} ends a healthy trainer, though only servers have died", name_);
    After(job_.dice.UpTo(300ms), [this] { EndTrainer(kExitSignalBase + SIGTERM); });
  }
  void StartCheck() override {}
  void Look() override {}
  void ReadReport(const std::string& path) override {
    job_.timeline.After(job_.dice.UpTo(20ms), [this, path] {
      if (!alive_ || !job_.shares_state || !job_.reports.contains(path)) return;
      member_.OnReport(job_.reports.at(path), now());
      AfterEvent();
    });
  }

  void StartProbe(std::size_t probe, const IpAddress& address, std::uint16_t,
                  std::optional<std::uint64_t> leads_since) override {
    const HostId to = probed_hosts_[probe] = HostAt(address);
    const TimePoint answered =
        std::max(job_.mesh.Handshake(host_, to), servers_[to].stopped_until());
    job_.timeline.At(answered, [=, this, serial = probes_[probe] = ++last_probe_] {
      const auto open = probes_.find(probe);
      if (!alive_ || open == probes_.end() || open->second != serial) return;
      if (job_.mesh.IsCutForGood(host_, to)) return;
      probes_.erase(open);
      if (!servers_[to].up()) {
        connector_.OnRejected(probe, {.port_is_closed = true}, now());
      } else if (leads_since && !servers_[to].Leads(*leads_since)) {
        connector_.OnRejected(probe, {Rejection::kStranger}, now());
      } else {
        Connect(probe, to);
      }
      AfterEvent();
    });
  }
  void EndProbe(std::size_t probe) override { probes_.erase(probe); }
  bool HasReachedListener(std::size_t probe) const override {
    const HostId to = probed_hosts_.at(probe);
    return servers_[to].up() && !job_.mesh.IsCut(host_, to);
  }
  void LookUp(const std::string&) override {}
  std::optional<std::uint16_t> Spawn(std::uint16_t) override {
    if (servers_[host_].up()) return std::nullopt;
    servers_[host_].Boot();
    return 1;
  }
  void Warn(const std::string& text) override { Trace(text); }
  std::string AwaitedFile() const override { return ""; }
  std::string Explain(const std::string&, const Rejection&) const override { return ""; }
  bool IsOwnAddress(const IpAddress& address) const override { return address == AddressOf(host_); }
  bool SpeaksForHost() override { return true; }
  std::int64_t UnixMillis() const override { return Elapsed({}, now()).count() + clock_error_; }

 private:
  static constexpr Duration kCollectiveTimeout = 10min;

  client::Plan MakePlan() const {
    client::Plan plan{.members = job_.hosts, .endpoint = {"10.0.0.1"}, .ports = {1}};
    pb::Join& join = plan.join;
    join.set_world_id("w");
    *join.mutable_terms() = job_.terms;
    join.set_member_id(name_);
    join.set_host(name_);
    join.set_index(host_);
    join.set_rank_count(1);
    join.set_launched(job_.hosts);
    join.set_timeout_ms(Duration(4min).count());
    join.set_heartbeat_ms(kHeartbeat.count());
    join.set_supervised(true);
    return plan;
  }

  TimePoint now() const { return job_.timeline.now(); }
  void Trace(const std::string& what) const { job_.timeline.Trace(name_, what); }

  /// Only if the same trainer still runs then.
  void After(Duration delay, Timeline::Event event) {
    job_.timeline.After(delay, [this, group = group_, event = std::move(event)] {
      if (trains() && group_ == group) event();
    });
  }

  void Break(Group& group) {
    if (std::exchange(group.broken, true)) return;
    for (const HostId host : group.started) {
      if (nodes_[host].group_ == &group) nodes_[host].OnBroken();
    }
  }
  void OnBroken() {
    if (job_.peers_hang) return;
    After(job_.dice.UpTo(2s), [this] { EndTrainer(1, "Connection closed by peer"); });
  }

  void EndTrainer(int status, const std::string& error = "") {
    Trace(fmt::format("has its trainer end with {}", status));
    Group& group = *std::exchange(group_, nullptr);
    status == 0 ? void(++group.finished) : Break(group);
    pb::RankEnded ended;
    ended.set_rank(rank_);
    ended.set_exit_code(status);
    ended.set_error(error);
    member_.OnRankEnded(ended, now());
    member_.OnTrainersGone(now());
    AfterEvent();
  }

  void Connect(std::size_t probe, HostId to) {
    Trace(fmt::format("connects to server{}", to));
    if (wire_ != nullptr) connector_.OnSwitching(probe, now());
    probes_.clear();
    wire_ = &job_.mesh.Open(host_, to);
    wire_->down.on_message = [this](const pb::ServerMessage& message) {
      if (!alive_) return;
      member_.OnMessage(message, now());
      if (message.has_assignment() || message.has_standby()) job_.voters[host_] = member_.world();
      AfterEvent();
    };
    wire_->down.on_end = [this](bool closed) {
      if (!alive_) return;
      HangUp(false);
      member_.OnDisconnected(closed, now());
      AfterEvent();
    };
    servers_[to].Accept(*wire_);
    connector_.OnAdmitted(probe, {kRevision, "", job_.shares_state, true}, now());
  }

  void AfterEvent() {
    if (alive_ && now() >= member_.NextDeadline()) member_.OnTimer(now());
    if (!alive_) return;
    try {
      if (!exit_status()) connector_.Step(now());
    } catch (const Error& error) {
      Trace(error.what());
      return Exit();
    }
    if (exit_status()) return Exit();
    alarm_.RingBy(std::min(member_.NextDeadline(), connector_.NextDeadline()));
  }

  void Exit() {
    Trace(fmt::format("exits with {}", exit_status().value_or(kExitFailure)));
    Require(!trains(), "{} exits while its trainer runs", name_);
    alive_ = false;
    HangUp(false);
  }

  Job& job_;
  std::deque<HostServer>& servers_;
  std::deque<Node>& nodes_;
  HostId host_;
  std::string name_ = fmt::format("node{}", host_);
  std::int64_t clock_error_ = job_.dice.UpTo(1s).count();
  client::Plan plan_ = MakePlan();
  client::Member member_{*this, plan_.join, {}, 3s, now()};
  client::Connector connector_{*this, member_, plan_, {}, job_.dice.Between(1, 1000)};
  Alarm alarm_{job_.timeline, name_, [this] { AfterEvent(); }};

  bool alive_ = true;
  std::map<std::size_t, std::uint64_t> probes_;
  std::map<std::size_t, HostId> probed_hosts_;
  std::uint64_t last_probe_ = 0;
  Wire* wire_ = nullptr;
  Group* group_ = nullptr;  ///< While our trainer runs.
  std::uint32_t rank_ = 0;
};

}  // namespace sdrv::succession
