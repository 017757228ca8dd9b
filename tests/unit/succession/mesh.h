#pragma once

#include <array>
#include <deque>

#include "common/os/address.h"
#include "proto/control.pb.h"
#include "tests/unit/simulation/timeline.h"

namespace sdrv::succession {

using simulation::Alarm;
using simulation::Dice;
using simulation::Require;
using simulation::Timeline;

using HostId = std::uint32_t;
inline constexpr HostId kMaxHosts = 6;

inline const IpAddress& AddressOf(HostId host) {
  static const auto kAddresses = [] {
    std::array<IpAddress, kMaxHosts> all;
    for (HostId i = 0; i < kMaxHosts; ++i) {
      all[i] = *IpAddress::FromText(fmt::format("10.0.0.{}", i + 1));
    }
    return all;
  }();
  return kAddresses.at(host);
}

inline HostId HostAt(const IpAddress& address) { return address.Bytes().back() - 1; }

/// One direction of a TCP connection.
template <typename Message>
struct Flow {
  HostId from = 0;
  HostId to = 0;
  std::function<void(const Message&)> on_message;
  std::function<void(bool closed)> on_end;
  bool open = true;  ///< The receiver still reads.
  bool reset = false;
  TimePoint last_arrival;
};

struct Wire {
  std::uint64_t id = 0;
  Flow<pb::ClientMessage> up;
  Flow<pb::ServerMessage> down;
};

/// A network in which each direction between two hosts can be cut by itself.
class Mesh {
 public:
  Mesh(Timeline& timeline, Dice& dice)
      : timeline_(timeline), dice_(dice), latency_(dice.Percent(50) ? 3ms : 200ms) {}

  Wire& Open(HostId client, HostId server) {
    return wires_.emplace_back(Wire{wires_.size() + 1, {client, server}, {server, client}});
  }
  Wire& operator[](std::uint64_t id) { return wires_[id - 1]; }
  std::deque<Wire>& wires() { return wires_; }

  template <typename Message>
  void Send(Flow<Message>& flow, const Message& message) {
    timeline_.At(Arrival(flow), [&flow, message] {
      if (flow.open && !flow.reset) flow.on_message(message);
    });
  }

  /// The receiver sees the end after all that was sent. A reset loses that, and is not repeated.
  template <typename Message>
  void End(Flow<Message>& flow, bool reset) {
    if (reset && cut_until_[flow.from][flow.to] > timeline_.now()) {
      flow.reset = true;
      return;
    }
    flow.reset = flow.reset || (reset && dice_.Percent(50));
    timeline_.At(Arrival(flow), [&flow, reset] {
      if (std::exchange(flow.open, false)) flow.on_end(!reset && !flow.reset);
    });
  }

  /// When a handshake that begins now has its answer.
  TimePoint Handshake(HostId a, HostId b) {
    const TimePoint healed = std::max(cut_until_[a][b], cut_until_[b][a]);
    if (healed == kNever) return kNever;
    return (healed > timeline_.now() ? healed + dice_.UpTo(4s) : timeline_.now()) +
           dice_.UpTo(2 * latency_);
  }

  void Cut(HostId from, HostId to, TimePoint until) {
    if (from != to) cut_until_[from][to] = std::max(cut_until_[from][to], until);
  }
  bool IsCut(HostId a, HostId b) const {
    return std::max(cut_until_[a][b], cut_until_[b][a]) > timeline_.now();
  }
  bool IsCutForGood(HostId a, HostId b) const {
    return cut_until_[a][b] == kNever || cut_until_[b][a] == kNever;
  }

 private:
  template <typename Message>
  TimePoint Arrival(Flow<Message>& flow) {
    const TimePoint healed = cut_until_[flow.from][flow.to];
    if (healed == kNever) return kNever;
    const TimePoint arrival =
        healed > timeline_.now() ? healed + dice_.UpTo(2s) : timeline_.now() + dice_.UpTo(latency_);
    return flow.last_arrival = std::max(flow.last_arrival, arrival);
  }

  Timeline& timeline_;
  Dice& dice_;
  Duration latency_;
  std::deque<Wire> wires_;
  std::array<std::array<TimePoint, kMaxHosts>, kMaxHosts> cut_until_{};
};

}  // namespace sdrv::succession
