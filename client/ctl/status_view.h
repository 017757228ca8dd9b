#pragma once

#include <cstdint>
#include <string>

#include "client/ctl/terminal.h"
#include "proto/status.pb.h"

namespace sdrv::ctl {

/// A table of the worlds, then the hosts and the troubles of those that matter now.
std::string RenderStatus(const pb::ServerStatus& status, const Terminal& terminal,
                         std::int64_t now_ms);

/// One line for each thing that is wrong with a world, or was.
std::vector<std::string> Troubles(const pb::WorldStatus& world);

}  // namespace sdrv::ctl
