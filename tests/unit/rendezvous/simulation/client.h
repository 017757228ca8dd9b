#pragma once

#include <csignal>
#include <set>

#include "client/member/member.h"
#include "common/wire/failure.h"
#include "tests/unit/rendezvous/simulation/server.h"

namespace sdrv::simulation {

/// The real Member, with fake trainers, on the fake network. It stands in for client::MemberLoop.
class Client final : public client::MemberEffects {
 public:
  /// `on_success` is the rest of the task's script.
  Client(Stage& stage, Server& server, const Identity& who, Timeline::Event on_success)
      : stage_(stage), server_(server), who_(who), on_success_(std::move(on_success)) {
    AfterEvent();
  }

  const Identity& who() const { return who_; }
  bool alive() const { return alive_; }

  void Crash() {
    Trace("is gone");
    alive_ = false;
    HangUp();
  }

  void ResetConnection() {
    if (connection_ != nullptr) stage_.network.Reset(*connection_);
  }

  /// As a scheduler sends it: to the supervisor and its trainers.
  void Terminate() {
    if (!who_.launch->supervised || !attempt_) return Crash();
    stage_.referee.OnExplained(who_.launch->id, "signalled");
    member_.OnSignal(SIGTERM, false, now());
    EndTrainersSoon(SIGTERM);
    AfterEvent();
  }

  void Send(const pb::ClientMessage& message) override {
    Require(connection_ != nullptr, "{} sends without a connection", name_);
    stage_.network.Send(*connection_, connection_->up, message);
  }

  void HangUp() override {
    Connection* const connection = std::exchange(connection_, nullptr);
    if (connection == nullptr) return;
    connection->down.open = false;
    stage_.network.Close(*connection, connection->up);
  }

  void Print(const pb::Notice& notice) override {
    Trace(notice.text());
    if (notice.kind() == pb::Notice::ERROR || notice.text().find("server") != std::string::npos) {
      stage_.referee.OnExplained(who_.launch->id, notice.text());
    }
  }

  pb::Ports Reserve(std::uint32_t count) override {
    held_.Clear();
    while (std::cmp_less(held_.ports_size(), count)) held_.add_ports(++stage_.last_port);
    return held_;
  }

  std::vector<std::uint32_t> Start(const pb::Assignment& assignment) override {
    Trace(fmt::format("starts rank {} of {} in attempt {}", assignment.first_rank(),
                      assignment.world_size(), assignment.attempt()));
    Require(!attempt_ || (who_.launch->supervised && assignment.attempt() > *attempt_),
            "{} runs attempt {} after attempt {}", name_, assignment.attempt(),
            attempt_.value_or(0));
    if (assignment.first_rank() == 0) CheckPortsAreHeld(assignment);
    attempt_ = assignment.attempt();
    for (std::uint32_t i = 0; i < who_.launch->ranks_per_task; ++i) {
      const std::uint32_t rank = assignment.first_rank() + i;
      running_.insert(rank);
      pb::RankEnded ended;
      ended.set_exit_code(stage_.dice.Percent(stage_.scenario.failure_percent) ? 7 : 0);
      EndTrainer(rank, ended, stage_.dice.UpTo(stage_.scenario.run_time));
    }
    return std::vector(running_.size(), who_.pid);
  }

  void Signal(int signal) override {
    const bool ignored = signal == SIGTERM && stage_.dice.Percent(20);
    if (!ignored) EndTrainersSoon(signal);
  }

 private:
  TimePoint now() const { return stage_.timeline.now(); }
  void Trace(const std::string& what) const { stage_.timeline.Trace(name_, what); }

  void CheckPortsAreHeld(const pb::Assignment& assignment) const {
    std::vector ports(assignment.reserved_ports().begin(), assignment.reserved_ports().end());
    if (!who_.launch->terms.server_store()) ports.insert(ports.begin(), assignment.master_port());
    Require(std::ranges::equal(ports, held_.ports()), "{} no longer holds the world's ports",
            name_);
  }

  void EndTrainersSoon(int signal) {
    pb::RankEnded ended;
    ended.set_signal(signal);
    for (const std::uint32_t rank : running_) EndTrainer(rank, ended, stage_.dice.UpTo(200ms));
  }

  void EndTrainer(std::uint32_t rank, pb::RankEnded ended, Duration delay) {
    ended.set_rank(rank);
    stage_.timeline.After(delay, [this, ended, attempt = attempt_] {
      if (!alive_ || attempt != attempt_ || running_.erase(ended.rank()) == 0) return;
      if (IsFailure(ended)) trainer_failed_ = true;
      member_.OnRankEnded(ended, now());
      if (running_.empty()) member_.OnTrainersGone(now());
      // Without a supervisor the trainer is the task, whose script does not wait for the watcher.
      if (!who_.launch->supervised && !IsFailure(ended)) on_success_();
      AfterEvent();
    });
  }

  void Seek() {
    seeking_ = false;
    retry_delay_ = 1s;
    if (!alive_ || !member_.wants_server()) return;
    if (server_.up() && stage_.network.Reaches(who_.host)) {
      Connect();
    } else if (now() >= member_.search_deadline()) {
      return Crash();  // The loop names the server that it could not find.
    }
    AfterEvent();
  }

  void Connect() {
    connection_ = &stage_.network.Open(who_);
    connection_->down.on_message = [this](const pb::ServerMessage& message) {
      Require(!message.has_assignment() || running_.empty(), "{} was released while it runs",
              name_);
      member_.OnMessage(message, now());
      AfterEvent();
    };
    connection_->down.on_end = [this] {
      HangUp();
      member_.OnDisconnected();
      AfterEvent();
    };
    server_.Accept(*connection_);
    member_.OnConnected(now());
  }

  void OnAlarm() {
    if (alive_ && now() >= member_.NextDeadline()) member_.OnTimer(now());
    AfterEvent();
  }

  void AfterEvent() {
    if (!alive_) return;
    if (const auto& status = member_.exit_status()) return Exit(*status);
    if (member_.wants_server() && !std::exchange(seeking_, true)) {
      stage_.timeline.After(stage_.dice.UpTo(retry_delay_), [this] { Seek(); });
    }
    alarm_.RingBy(member_.NextDeadline());
  }

  void Exit(int status) {
    Trace(fmt::format("exits with status {}", status));
    Require(running_.empty(), "{} exits while its trainers run", name_);
    // A trainer of its own that failed has spoken for itself.
    if (!trainer_failed_) stage_.referee.OnExit(who_, status, attempt_.has_value());
    Crash();
    if (who_.launch->supervised && status == 0) on_success_();
  }

  Stage& stage_;
  Server& server_;
  Identity who_;
  std::string name_ = who_.Name();
  Timeline::Event on_success_;
  client::Member member_{*this, who_.ToJoin(), {}, kGrace, now()};
  Alarm alarm_{stage_.timeline, name_, [this] { OnAlarm(); }};

  bool alive_ = true;
  bool seeking_ = false;
  bool trainer_failed_ = false;
  Duration retry_delay_ = 10ms;
  Connection* connection_ = nullptr;
  pb::Ports held_;
  std::optional<std::uint32_t> attempt_;
  std::set<std::uint32_t> running_;
};

}  // namespace sdrv::simulation
