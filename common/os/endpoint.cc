#include "common/os/endpoint.h"

#include <algorithm>
#include <cctype>

#include "common/base/error.h"
#include "common/base/host_list.h"
#include "common/base/text.h"
#include "common/os/address.h"

namespace sdrv {
namespace {

bool IsHostName(std::string_view name) {
  return std::ranges::all_of(name, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '.' || c == '_';
  });
}

}  // namespace

std::string Endpoint::Text() const {
  const std::string name = host.find(':') == std::string::npos ? host : "[" + host + "]";
  return port == 0 ? name : fmt::format("{}:{}", name, port);
}

Endpoint ParseEndpoint(std::string_view text) {
  std::string_view rest = Trim(text);
  if (Lower(rest).starts_with("tcp://")) rest.remove_prefix(6);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  if (rest.empty()) FailUsage("the endpoint is empty; write it as HOST or HOST:PORT");
  if (IpAddress::FromText(rest)) return {std::string(rest)};

  Endpoint endpoint;
  const std::size_t colon = rest.rfind(':');
  if (colon != std::string_view::npos && !rest.ends_with(']')) {
    const auto port = ToNumber<std::uint16_t>(Trim(rest.substr(colon + 1)));
    if (!port || *port == 0) FailUsage("'{}' does not end in a port from 1 to 65535", text);
    endpoint.port = *port;
    rest = Trim(rest.substr(0, colon));
  }
  if (rest.starts_with('[') && rest.ends_with(']') &&
      IpAddress::FromText(rest.substr(1, rest.size() - 2))) {
    endpoint.host = rest.substr(1, rest.size() - 2);
    return endpoint;
  }
  const std::vector<std::string> hosts = ParseHostList(rest);
  if (hosts.empty() || !std::ranges::all_of(hosts, IsHostName)) {
    FailUsage("'{}' is not an endpoint; write it as HOST, HOST:PORT or [IPV6]:PORT", text);
  }
  endpoint.host = hosts.front();
  return endpoint;
}

std::string PortRange::Text() const { return fmt::format("{}-{}", first, last); }

PortRange ParsePortRange(std::string_view text) {
  const std::size_t dash = text.find_first_of("-:");
  if (dash == std::string_view::npos) FailUsage("'{}' is not a range like 30000-30099", text);
  const PortRange range{ParsePort(text.substr(0, dash)), ParsePort(text.substr(dash + 1))};
  if (range.first > range.last) FailUsage("'{}' ends below its start", text);
  return range;
}

std::uint16_t ParsePort(std::string_view text, std::uint16_t min) {
  return static_cast<std::uint16_t>(ParseCount(text, min, UINT16_MAX));
}

}  // namespace sdrv
