#pragma once

#include <csignal>
#include <deque>

#include "client/connect/connector.h"
#include "common/base/error.h"
#include "common/wire/failure.h"
#include "tests/unit/simulation/server.h"
#include "tests/unit/simulation/trainers.h"

namespace sdrv::simulation {

/// The real Member and Connector, with fake trainers, on the fake network. It stands in for
/// client::MemberLoop and client::Dialer.
class Client final : public client::MemberEffects, public client::ConnectorEffects {
 public:
  /// `on_success` is the rest of the task's script.
  Client(Stage& stage, Server& server, const Identity& who, Timeline::Event on_success)
      : stage_(stage), server_(server), who_(who), on_success_(std::move(on_success)) {
    key_is_read_at_ = now() + FileDelay();
    stage_.timeline.At(key_is_read_at_, [this] { AfterEvent(); });
    AfterEvent();
  }

  const Identity& who() const { return who_; }
  bool alive() const { return alive_; }
  bool has_run() const { return !attempts_.empty(); }
  bool in_touch() const { return connection_ != nullptr && !connection_->broken; }
  bool has_started() const { return member_.started(); }

  /// A process that is killed with unread input resets its connection.
  void Crash(bool reset) {
    Trace("is gone");
    alive_ = false;
    if (!in_touch()) stage_.referee.LedgerOf(who_.launch->id).OnUnseenExit();
    if (has_run()) attempts_.back().Vanish();
    HangUp(reset);
  }

  void CutOffTrainers() {
    if (running()) attempts_.back().CutOff();
  }

  void ResetConnection() {
    if (connection_ != nullptr) stage_.network.Reset(*connection_);
  }

  /// As a scheduler or a terminal sends it: to the client and its trainers.
  void Receive(int signal) {
    Trace(fmt::format("gets signal {}", signal));
    stage_.referee.OnExplained(who_.launch->id, "signalled");
    was_told_to_end_ = was_told_to_end_ || signal != SIGUSR1;
    if (who_.launch->supervised) member_.OnSignal(signal, signal == SIGINT, now());
    if (has_run()) attempts_.back().Signal(signal);
    if (!has_run() && !who_.launch->supervised) return Crash(false);
    AfterEvent();
  }

  void Send(const pb::ClientMessage& message) override {
    Require(connection_ != nullptr, "{} sends without a connection", name_);
    stage_.network.Send(*connection_, connection_->up, message);
  }

  void HangUp(bool reset) override {
    Connection* const connection = std::exchange(connection_, nullptr);
    if (connection == nullptr) return;
    connection->down.open = false;
    reset ? stage_.network.Abort(*connection) : stage_.network.Close(*connection, connection->up);
  }

  void Print(const pb::Notice& notice) override {
    Trace(notice.text());
    const auto mentions = [&](const char* word) {
      return notice.text().find(word) != std::string::npos;
    };
    if (notice.kind() == pb::Notice::ERROR || mentions("server") || mentions("set aside") ||
        mentions("check failed")) {
      stage_.referee.OnExplained(who_.launch->id, notice.text());
    }
  }

  pb::Ports Reserve(std::uint32_t count) override {
    held_.Clear();
    while (std::cmp_less(held_.ports_size(), count)) held_.add_ports(++stage_.last_port);
    return held_;
  }

  void StartCheck() override {
    Require(!running(), "{} checks its host while its trainers run", name_);
    stage_.referee.OnCheckStarted(who_, check_attempt_);
    const Scenario& scenario = stage_.scenario;
    pb::Checked result;
    Duration time = stage_.dice.UpTo(stage_.dice.Percent(50) ? 50ms : 5s);
    if (scenario.unhealthy_host == who_.host || stage_.dice.Percent(scenario.flaky_check_percent)) {
      stage_.referee.LedgerOf(who_.launch->id).OnFailedCheck(who_.task);
      result.set_failure("it has failed");
      if (stage_.dice.Percent(30)) time = kCheckTimeout;
    }
    stage_.timeline.After(time, [this, result, attempt = check_attempt_] {
      if (!alive_ || attempt != check_attempt_) return;
      if (result.failure().empty()) stage_.referee.OnCheckPassed(who_, attempt);
      member_.OnChecked(result);
      AfterEvent();
    });
  }

  std::vector<std::uint32_t> Start(const pb::Assignment& assignment) override {
    Trace(fmt::format("starts rank {} of {} in attempt {}", assignment.first_rank(),
                      assignment.world_size(), assignment.attempt()));
    Require(!who_.lacks_program, "{} was given ranks that it cannot run", name_);
    Require(!has_run() || (who_.launch->supervised &&
                           assignment.attempt() > attempts_.back().assignment().attempt()),
            "{} runs attempt {} again", name_, assignment.attempt());
    if (assignment.first_rank() == 0) CheckPortsAreHeld(assignment);
    attempts_.emplace_back(stage_, who_, assignment,
                           [this](const pb::RankEnded& ended) { OnRankEnded(ended); });
    return std::vector(who_.launch->ranks_per_task, who_.pid);
  }

  void Signal(int signal) override {
    Trace(fmt::format("sends signal {}", signal));
    if (running()) stage_.referee.OnDisturbed(who_, attempts_.back().assignment());
    attempts_.back().Signal(signal);
  }

  void Look() override {}
  void ReadReport(const std::string& path) override {
    stage_.timeline.After(FileDelay(), [this, path] {
      if (!alive_ || !stage_.scenario.shares_state || !stage_.reports.contains(path)) return;
      member_.OnReport(stage_.reports.at(path), now());
      AfterEvent();
    });
  }

  void StartProbe(std::size_t probe, const IpAddress&, std::uint16_t,
                  std::optional<std::uint64_t>) override {
    stage_.timeline.At(stage_.network.Handshake(who_.host), [this, probe, serial = ++probes_] {
      if (!alive_ || serial != probes_ || !member_.wants_server()) return;
      Guarded([&] {
        if (server_.up() && !stage_.network.Refuses(who_.host)) return Connect(probe);
        connector_.OnRejected(probe, {.reason = "refused", .port_is_closed = true}, now());
      });
      AfterEvent();
    });
  }
  void EndProbe(std::size_t) override { ++probes_; }
  bool HasReachedListener(std::size_t) const override {
    return server_.up() && stage_.network.Reaches(who_.host);
  }
  void LookUp(const std::string&) override { Require(false, "{} looks up a number", name_); }
  std::optional<std::uint16_t> Spawn(std::uint16_t) override {
    throw Violation("--no-spawn was ignored");
  }
  void Warn(const std::string& text) override { Trace(text); }
  std::string AwaitedFile() const override { return now() < key_is_read_at_ ? "key" : ""; }
  std::string Explain(const std::string&, const Rejection& why) const override {
    return why.reason;
  }
  bool IsOwnAddress(const IpAddress&) const override { return who_.host == 0; }
  bool SpeaksForHost() override { return true; }
  std::int64_t UnixMillis() const override { return 0; }

 private:
  static client::Plan PlanOf(const Identity& who) {
    return {.launch = {.managed = false},
            .members = who.launch->tasks,
            .endpoint = {"10.0.0.1", 1},
            .ports = {1},
            .join = who.ToJoin()};
  }

  TimePoint now() const { return stage_.timeline.now(); }
  bool running() const { return has_run() && attempts_.back().running(); }
  void Trace(const std::string& what) const { stage_.timeline.Trace(name_, what); }
  Duration FileDelay() {
    const Duration longest = stage_.scenario.file_delay;
    return longest > 0s && stage_.dice.Percent(40) ? stage_.dice.UpTo(longest) : 0s;
  }

  void CheckPortsAreHeld(const pb::Assignment& assignment) const {
    std::vector ports(assignment.reserved_ports().begin(), assignment.reserved_ports().end());
    if (!who_.launch->terms.server_store()) ports.insert(ports.begin(), assignment.master_port());
    Require(std::ranges::equal(ports, held_.ports()), "{} no longer holds the world's ports",
            name_);
  }

  void OnRankEnded(const pb::RankEnded& ended) {
    Trace(fmt::format("rank {} ends with {}/{}", ended.rank(), ended.exit_code(), ended.signal()));
    if (IsFailure(ended)) trainer_failed_ = true;
    member_.OnRankEnded(ended, now());
    if (!running()) member_.OnTrainersGone(now());
    // Without a supervisor the trainer is the task, whose script does not wait for the watcher.
    if (!who_.launch->supervised && !IsFailure(ended)) on_success_();
    AfterEvent();
  }

  void Connect(std::size_t probe) {
    connection_ = &stage_.network.Open(who_);
    connection_->down.on_message = [this](const pb::ServerMessage& message) {
      Require(!message.has_assignment() || !running(), "{} got new ranks while it runs", name_);
      if (message.has_ask_check()) check_attempt_ = message.ask_check().attempt();
      member_.OnMessage(message, now());
      AfterEvent();
    };
    connection_->down.on_end = [this](bool closed) {
      HangUp(false);
      member_.OnDisconnected(closed, now());
      AfterEvent();
    };
    server_.Accept(*connection_);
    connector_.OnAdmitted(probe, {kRevision, "", stage_.scenario.shares_state}, now());
  }

  void OnAlarm() {
    if (alive_ && now() >= member_.NextDeadline()) member_.OnTimer(now());
    AfterEvent();
  }

  void AfterEvent() {
    if (!alive_) return;
    if (const auto& status = member_.exit_status()) return Exit(*status);
    Guarded([this] { connector_.Step(now()); });
    const TimePoint deadline = std::min(member_.NextDeadline(), connector_.NextDeadline());
    Require(deadline != kNever || running() || !alive_, "{} waits without a deadline", name_);
    alarm_.RingBy(deadline);
  }

  /// The Connector's errors name the server that it could not find.
  void Guarded(const Timeline::Event& step) {
    try {
      step();
    } catch (const Error& error) {
      Trace(error.what());
      Crash(false);
    }
  }

  void Exit(int status) {
    Trace(fmt::format("exits with status {}", status));
    Require(!running(), "{} exits while its trainers run", name_);
    // A trainer of its own that failed has spoken for itself. Else the reason may still be on its
    // way to another member that writes to the same log.
    if (!trainer_failed_) {
      stage_.timeline.After(stage_.scenario.max_latency,
                            [this, status] { stage_.referee.OnExit(who_, status, has_run()); });
    }
    const bool is_excused = stage_.referee.LedgerOf(who_.launch->id).WasCutOffForLong(who_.task);
    if (status != 0 && has_started() && !is_excused) stage_.referee.OnTaskFailed(who_);
    Crash(false);
    if (who_.launch->supervised && status == 0 && !was_told_to_end_) on_success_();
  }

  Stage& stage_;
  Server& server_;
  Identity who_;
  std::string name_ = who_.Name();
  Timeline::Event on_success_;
  client::Plan plan_ = PlanOf(who_);
  client::Member member_{*this, plan_.join, {}, kGrace, now()};
  client::Connector connector_{*this, member_, plan_, {.no_spawn = true}, who_.pid};
  Alarm alarm_{stage_.timeline, name_, [this] { OnAlarm(); }};

  bool alive_ = true;
  bool trainer_failed_ = false;
  bool was_told_to_end_ = false;
  TimePoint key_is_read_at_;
  std::uint64_t probes_ = 0;  ///< Only the latest is still open.
  Connection* connection_ = nullptr;
  pb::Ports held_;
  std::uint32_t check_attempt_ = 0;
  std::deque<Trainers> attempts_;
};

}  // namespace sdrv::simulation
