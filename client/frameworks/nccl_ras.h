#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/environment.h"
#include "common/os/file.h"
#include "proto/stacks.pb.h"

// NCCL's RAS service, which runs in every trainer and knows how many collectives each has launched.
namespace sdrv::client {

/// Gives the trainers a port of their own for it, unless the user has chosen one. By default all
/// jobs on a host would share a port. The result holds the port, and NCCL can bind it nonetheless.
Fd ExportRasAddress(Environment& environment);

/// Asks the service of a trainer with these variables. Nothing unless NCCL is 2.28.7 or later.
std::optional<pb::CollectiveCounts> AskRas(const Environment& environment, Duration patience);

/// `status` is the service's JSON.
std::optional<pb::CollectiveCounts> CountCollectives(std::string_view status);

}  // namespace sdrv::client
