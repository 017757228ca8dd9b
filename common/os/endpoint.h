#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sdrv {

struct Endpoint {
  std::string host;
  std::uint16_t port = 0;  ///< 0 if none was given.

  /// "host:port" or "[v6]:port".
  std::string Text() const;
  bool operator==(const Endpoint&) const = default;
};

/// HOST[:PORT], with an optional "tcp://". HOST is a name, an address, or a host list whose first
/// host counts.
Endpoint ParseEndpoint(std::string_view text);

struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = 0;

  std::uint32_t size() const { return last - first + 1U; }
  bool Contains(std::uint16_t port) const { return first <= port && port <= last; }
  std::string Text() const;
};

/// "A-B".
PortRange ParsePortRange(std::string_view text);
std::uint16_t ParsePort(std::string_view text, std::uint16_t min = 1);

}  // namespace sdrv
