#include "common/wire/discovery.h"

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/crypto.h"

namespace sdrv {
namespace {

constexpr std::uint32_t kDerivedPorts = 8;

/// Below PyTorch's 29500, Kubernetes' node ports and Linux's ephemeral ports.
constexpr PortRange kDefaultRange{20000, 29399};

}  // namespace

std::string WorldKey(std::string_view scope, std::string_view world_id) {
  return Fingerprint({"world", scope, world_id});
}

std::vector<std::uint16_t> CandidatePorts(std::uint32_t uid, std::string_view world_key,
                                          std::uint16_t named_port,
                                          const std::optional<PortRange>& range) {
  const PortRange within = range.value_or(kDefaultRange);
  std::vector<std::uint16_t> ports;
  if (named_port != 0) ports.push_back(named_port);
  const std::size_t wanted =
      std::min<std::size_t>(ports.size() + kDerivedPorts,
                            within.size() + (within.Contains(named_port) ? 0 : ports.size()));
  for (std::uint32_t draw = 0; ports.size() < wanted; ++draw) {
    const Key hash = Derive(Key{}, {"port", std::to_string(uid), world_key, std::to_string(draw)});
    const auto port = static_cast<std::uint16_t>(
        within.first + (LoadNumber<std::uint32_t>(AsBytes(hash)) % within.size()));
    if (std::ranges::count(ports, port) == 0) ports.push_back(port);
  }
  return ports;
}

std::string ClaimName(std::uint32_t uid, std::string_view world_key, std::uint16_t named_port) {
  return Fingerprint({"claim", std::to_string(uid), world_key, std::to_string(named_port)});
}

}  // namespace sdrv
