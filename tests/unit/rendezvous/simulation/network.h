#pragma once

#include <array>
#include <deque>

#include "proto/control.pb.h"
#include "tests/unit/rendezvous/simulation/scenario.h"

namespace sdrv::simulation {

/// One direction of a TCP connection, and the socket that it leads to.
template <typename Message>
struct Stream {
  std::function<void(const Message&)> on_message;
  std::function<void()> on_end;
  bool open = true;  ///< The receiver still reads.
  TimePoint last_arrival;

  void End() {
    if (std::exchange(open, false)) on_end();
  }
};

struct Connection {
  std::uint64_t id = 0;
  Identity client;
  Stream<pb::ClientMessage> up;
  Stream<pb::ServerMessage> down;
  bool broken = false;  ///< What was on its way is lost.
};

/// Delays what is sent but keeps its order, as TCP does. A partition holds it back.
class Network {
 public:
  Network(Timeline& timeline, Dice& dice, Duration max_latency)
      : timeline_(timeline), dice_(dice), max_latency_(max_latency) {}

  Connection& Open(const Identity& client) {
    return connections_.emplace_back(Connection{.id = connections_.size() + 1, .client = client});
  }
  Connection& operator[](std::uint64_t id) { return connections_[id - 1]; }
  std::deque<Connection>& connections() { return connections_; }

  template <typename Message>
  void Send(Connection& connection, Stream<Message>& stream, const Message& message) {
    timeline_.At(Arrival(connection, stream), [&connection, &stream, message] {
      if (stream.open && !connection.broken) stream.on_message(message);
    });
  }

  /// The receiver sees the end after all that was sent.
  template <typename Message>
  void Close(const Connection& connection, Stream<Message>& stream) {
    timeline_.At(Arrival(connection, stream), [&stream] { stream.End(); });
  }

  /// Either side may be the first to notice, and the server may take its time.
  void Reset(Connection& connection) {
    connection.broken = true;
    Close(connection, connection.down);
    timeline_.After(dice_.UpTo(dice_.Percent(50) ? 5ms : 3s),
                    [&connection] { connection.up.End(); });
  }

  void CutOff(std::uint32_t host, TimePoint until) {
    cut_off_until_[host] = std::max(cut_off_until_[host], until);
  }
  bool Reaches(std::uint32_t host) const { return timeline_.now() >= cut_off_until_[host]; }

 private:
  template <typename Message>
  TimePoint Arrival(const Connection& connection, Stream<Message>& stream) {
    const TimePoint healed = cut_off_until_[connection.client.host];
    if (healed == kNever) return kNever;
    // After a partition each connection waits for its own retransmission, so a new one may be
    // first.
    const TimePoint arrival = healed > timeline_.now() ? healed + dice_.UpTo(2s)
                                                       : timeline_.now() + dice_.UpTo(max_latency_);
    return stream.last_arrival = std::max(stream.last_arrival, arrival);
  }

  Timeline& timeline_;
  Dice& dice_;
  Duration max_latency_;
  std::deque<Connection> connections_;
  std::array<TimePoint, kHosts> cut_off_until_{};
};

}  // namespace sdrv::simulation
