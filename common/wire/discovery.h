#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/endpoint.h"

// How the members of a world, with no word between them, agree on where to meet. Clients of
// different releases must compute the same, so none of this may change.
namespace sdrv {

/// Names a world for servers. `scope` sets apart launches that share an id.
std::string WorldKey(std::string_view scope, std::string_view world_id);

/// The ports to try, in order: `named_port` unless it is 0, then a few derived ones.
std::vector<std::uint16_t> CandidatePorts(std::uint32_t uid, std::string_view world_key,
                                          std::uint16_t named_port,
                                          const std::optional<PortRange>& range);

/// The name, for TryClaim, of the lock that any server must hold to have this world. The client
/// that gets it is thereby elected to start one.
std::string ClaimName(std::uint32_t uid, std::string_view world_key, std::uint16_t named_port);

}  // namespace sdrv
