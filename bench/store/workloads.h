#pragma once

#include <functional>
#include <optional>
#include <string_view>

namespace sdrv::bench {

/// One write, and the exact bytes that must come back. The workload owns both.
struct RoundTrip {
  std::string_view request;
  std::string_view reply;
};

/// What each client does once it has connected and exchanged a PING.
struct Workload {
  std::size_t clients = 0;
  std::size_t steps = 0;
  std::function<RoundTrip(std::size_t client, std::size_t step)> round_trip;
  /// A store answers the first step only once all clients have taken it.
  bool meets = false;
};

std::optional<Workload> FindWorkload(std::string_view name);

}  // namespace sdrv::bench
