#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/member.pb.h"

namespace sdrv::rendezvous {

/// Gives each of a host's ranks a GPU of its own from its list, if that is possible at all.
/// Ranks that all see the same list get it in order. `gpus_on_host` is the scheduler's count.
pb::GpuPlan MatchGpus(const std::vector<std::vector<std::string>>& lists,
                      std::uint32_t gpus_on_host);

}  // namespace sdrv::rendezvous
