#pragma once

#include <array>
#include <deque>

#include "proto/control.pb.h"
#include "tests/unit/simulation/scenario.h"

namespace sdrv::simulation {

/// One direction of a TCP connection, and the socket that it leads to.
template <typename Message>
struct Stream {
  std::function<void(const Message&)> on_message;
  std::function<void(bool closed)> on_end;
  bool open = true;  ///< The receiver still reads.
  TimePoint last_arrival;

  void End(bool closed) {
    if (std::exchange(open, false)) on_end(closed);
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
    timeline_.At(Arrival(connection, stream),
                 [&connection, &stream] { stream.End(!connection.broken); });
  }

  /// A reset by the client. Unlike a close it is sent only once, so a partition swallows it.
  void Abort(Connection& connection) {
    connection.broken = true;
    if (Reaches(connection.client.host)) Close(connection, connection.up);
  }

  /// Either side may be the first to notice, and the server may take its time.
  void Reset(Connection& connection) {
    connection.broken = true;
    Close(connection, connection.down);
    timeline_.After(dice_.UpTo(dice_.Percent(50) ? 5ms : 3s),
                    [this, &connection] { Close(connection, connection.up); });
  }

  /// When a handshake that begins now has its answer.
  TimePoint Handshake(std::uint32_t host) {
    const TimePoint healed = cut_off_until_[host];
    if (healed == kNever) return kNever;
    const TimePoint sent = healed > timeline_.now() ? healed + dice_.UpTo(4s) : timeline_.now();
    return std::max(sent, stalled_until_) + dice_.UpTo(2 * max_latency_);
  }

  void CutOff(std::uint32_t host, TimePoint until) { Extend(cut_off_until_[host], until); }
  void Refuse(std::uint32_t host, TimePoint until) { Extend(refused_until_[host], until); }
  void StallServer(TimePoint until) { Extend(stalled_until_, until); }
  bool Reaches(std::uint32_t host) const { return timeline_.now() >= cut_off_until_[host]; }
  bool Refuses(std::uint32_t host) const { return timeline_.now() < refused_until_[host]; }
  TimePoint stalled_until() const { return stalled_until_; }

 private:
  static void Extend(TimePoint& end, TimePoint until) { end = std::max(end, until); }

  template <typename Message>
  TimePoint Arrival(const Connection& connection, Stream<Message>& stream) {
    const TimePoint healed = cut_off_until_[connection.client.host];
    if (healed == kNever) return kNever;
    // After a partition each connection waits for its own retransmission, so a new one may be
    // first.
    TimePoint arrival = healed > timeline_.now() ? healed + dice_.UpTo(2s)
                                                 : timeline_.now() + dice_.UpTo(max_latency_);
    if (std::is_same_v<Message, pb::ClientMessage>) Extend(arrival, stalled_until_);
    return stream.last_arrival = std::max(stream.last_arrival, arrival);
  }

  Timeline& timeline_;
  Dice& dice_;
  Duration max_latency_;
  std::deque<Connection> connections_;
  std::array<TimePoint, kHosts> cut_off_until_{};
  std::array<TimePoint, kHosts> refused_until_{};
  TimePoint stalled_until_;
};

}  // namespace sdrv::simulation
