#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/os/address.h"
#include "common/wire/handshake.h"

namespace sdrv::client {

/// A server that admits us and then hangs up must not make us spin.
inline constexpr Duration kShortestConnection = 50ms;

/// When to knock at which of the places where the server may be. It has no socket and no clock.
///
/// The first port that no stranger holds is where a server would start, so that one is tried often
/// and the others seldom. Delays grow with the time spent, and have jitter.
class Search {
 public:
  struct Target {
    IpAddress address;
    std::uint16_t port = 0;
    std::optional<Rejection> answer;  ///< The latest.
    bool probing = false;
    TimePoint due;  ///< To start a probe, or to think of giving up on the one that runs.
    TimePoint queues_until = kNever;  ///< Once the probe has been found in a listener's queue.
    TimePoint first_probe = kNever;
  };

  /// For a server on a host that is known. It may be back at any time, or never.
  static Search Again(const IpAddress& address, std::vector<std::uint16_t> ports,
                      std::uint32_t members, std::uint32_t seed, TimePoint now);

  /// `members` spreads out the knocks of a large world.
  Search(std::vector<std::uint16_t> ports, std::uint32_t members, std::uint32_t seed,
         TimePoint now);

  void AddAddress(const IpAddress& address, TimePoint now);

  /// A target to start probing.
  std::optional<std::size_t> TakeDue(TimePoint now);
  /// A target whose probe has had its time; call OnOverdue.
  std::optional<std::size_t> Overdue(TimePoint now) const;
  /// True if the probe is to be ended. One that has reached a listener gets much longer: if that is
  /// a busy server, a new probe would go to the end of its queue and add to its work.
  bool OnOverdue(std::size_t target, bool has_reached_listener, TimePoint now);
  void OnRejected(std::size_t target, Rejection rejection, TimePoint now);
  /// A server has just been started on `port`.
  void Expect(std::uint16_t port, TimePoint now);
  /// The probes that run have been waiting for us, so their time starts again.
  void RenewProbes(TimePoint now);
  TimePoint NextDeadline() const;

  /// A listener has taken a probe and said nothing, as far as we know.
  bool has_silent_listener() const;
  /// From when on it is fair to say that no server of ours is on the first port.
  TimePoint FirstPortRuledOutAt() const;
  /// "port 29500: connection refused; ports 21873, 22010: ..."
  std::string Report() const;

  const std::vector<Target>& targets() const { return targets_; }

 private:
  std::optional<std::uint16_t> LikeliestPort() const;

  std::vector<std::uint16_t> ports_;
  Duration shortest_delay_;
  Duration longest_eager_delay_ = 1s;
  Duration queue_time_;  ///< That the whole world may take on a slow server.
  Duration patience_in_queue_;
  std::minstd_rand random_;
  TimePoint began_;
  std::vector<Target> targets_;
};

}  // namespace sdrv::client
