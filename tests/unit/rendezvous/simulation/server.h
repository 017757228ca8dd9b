#pragma once

#include <optional>
#include <set>

#include "server/rendezvous/rendezvous.h"
#include "tests/unit/rendezvous/simulation/stage.h"

namespace sdrv::simulation {

/// The real Rendezvous, on the fake network.
class Server final : public rendezvous::Effects {
 public:
  explicit Server(Stage& stage) : stage_(stage) { Boot(); }

  bool up() const { return rendezvous_.has_value(); }
  bool idle() const { return !up() || (!rendezvous_->has_live_worlds() && stores_.empty()); }

  void Boot() {
    if (!up()) rendezvous_.emplace(*this);
  }

  void Crash() {
    for (Connection& connection : stage_.network.connections()) {
      connection.up.open = false;
      stage_.network.Reset(connection);
    }
    rendezvous_.reset();
    stores_.clear();
    stage_.referee.OnServerLost();
  }

  void Accept(Connection& connection) {
    connection.up.on_message = [this, &connection](const pb::ClientMessage& message) {
      OnMessage(connection, message);
    };
    connection.up.on_end = [this, &connection] { OnEnd(connection); };
  }

  void Abort(const std::string& world_id) {
    if (!up()) return;
    for (rendezvous::World* world : rendezvous_->Find("", world_id)) world->Abort("aborted", now());
    AfterEvent();
  }

  void Send(rendezvous::ConnectionId to, const pb::ServerMessage& message) override {
    Connection& connection = stage_.network[to];
    if (!message.has_heartbeat()) Trace("sends", message.kind_case(), connection);
    if (message.has_assignment()) {
      stage_.referee.OnAssigned(connection.client, message.assignment());
    }
    if (message.has_notice() && message.notice().kind() == pb::Notice::ERROR) {
      stage_.referee.OnExplained(connection.client.launch->id, message.notice().text());
    }
    if (connection.up.open) stage_.network.Send(connection, connection.down, message);
  }

  void Dismiss(rendezvous::ConnectionId id) override {
    Connection& connection = stage_.network[id];
    if (!std::exchange(connection.up.open, false)) return;
    stage_.network.Close(connection, connection.down);
    stage_.timeline.After(1ms, connection.up.on_end);
  }

  void Disconnect(rendezvous::ConnectionId id) override {
    stage_.network[id].broken = true;
    Dismiss(id);
  }

  std::variant<std::uint16_t, std::string> OpenStore(rendezvous::WorldSerial world, std::uint32_t,
                                                     std::set<IpAddress>) override {
    Require(stores_.insert(world).second, "world {} opened a second store", world);
    return ++stage_.last_port;
  }
  void CloseStore(rendezvous::WorldSerial world, bool) override {
    Require(stores_.erase(world) == 1, "world {} closed a store that it did not have", world);
  }
  rendezvous::StoreActivity InspectStore(rendezvous::WorldSerial world) override {
    Require(stores_.contains(world), "world {} looked at a store that it did not have", world);
    return {.ever_connected = true};
  }

  void Record(const pb::WorldStatus& status) override {
    // With every member lost, the report is the only place left to name the cause.
    if (status.has_first_failure()) {
      stage_.referee.OnExplained(status.id(), status.first_failure().reason());
    }
    Require(status.stage() != pb::WorldStatus::FAILED || status.has_first_failure(),
            "world {} failed, and its report does not say why", status.id());
  }
  std::size_t DescriptorLimit() override { return 1024; }
  std::int64_t UnixMillis(TimePoint time) override { return Elapsed(TimePoint(), time).count(); }

 private:
  TimePoint now() const { return stage_.timeline.now(); }

  void OnMessage(const Connection& from, const pb::ClientMessage& message) {
    static const IpAddress kOwnAddress = *IpAddress::FromText("10.0.0.1");
    if (!message.has_heartbeat()) Trace("gets", message.kind_case(), from);
    if (message.has_join()) {
      const IpAddress peer = *IpAddress::FromText(fmt::format("10.0.0.{}", from.client.host + 1));
      rendezvous_->OnJoin(from.client.launch->id, {from.id, peer, kOwnAddress, message.join()},
                          now());
    } else {
      rendezvous_->OnMessage(from.id, message, now());
    }
    AfterEvent();
  }

  void OnEnd(const Connection& connection) {
    if (!up()) return;
    Trace("loses", 0, connection);
    rendezvous_->OnDisconnect(connection.id, now());
    AfterEvent();
  }

  void OnAlarm() {
    if (!up()) return;
    if (now() >= rendezvous_->NextDeadline()) rendezvous_->OnTimer(now());
    AfterEvent();
  }

  void AfterEvent() {
    stage_.referee.CheckReleases();
    alarm_.RingBy(rendezvous_->NextDeadline());
  }

  /// `kind` is a field number of control.proto.
  void Trace(std::string_view verb, int kind, const Connection& connection) const {
    if (!stage_.timeline.traced()) return;
    stage_.timeline.Trace("server", fmt::format("{} #{} on connection {} of {}", verb, kind,
                                                connection.id, connection.client.Name()));
  }

  Stage& stage_;
  std::optional<rendezvous::Rendezvous> rendezvous_;
  std::set<rendezvous::WorldSerial> stores_;
  Alarm alarm_{stage_.timeline, "the server", [this] { OnAlarm(); }};
};

}  // namespace sdrv::simulation
