#pragma once

#include <cstdint>
#include <string>

#include "client/ctl/terminal.h"
#include "proto/status.pb.h"

namespace sdrv::ctl {

/// A table of the worlds, then the hosts and the troubles of those that matter now.
std::string RenderStatus(const pb::ServerStatus& status, const Terminal& terminal,
                         std::int64_t now_ms);

/// "world 1032.0", with its place in a job array if it has one.
std::string Title(const pb::WorldStatus& world);

/// "role trainer: 8 ranks on node[2-3]", for each role.
std::vector<std::string> RoleLines(const pb::WorldStatus& world);

/// One line for each thing that is wrong with a world, or was. `with_traceback` adds that of the
/// latest failure.
std::vector<std::string> Troubles(const pb::WorldStatus& world, bool with_traceback = false);

/// "no progress for 5m: 31 ranks wait for rank 13 on gpu004", of a world that has a stall.
std::string StallLine(const pb::WorldStatus& world, std::int64_t now_ms);

/// That line and the stacks, each indented; nothing without a stall, or if it is the world's
/// failure.
std::string RenderStall(const pb::WorldStatus& world, const Terminal& terminal,
                        std::int64_t now_ms);

std::string PaintStacks(const pb::Stacks& stacks, std::size_t max_lines, std::string_view indent,
                        const Terminal& terminal);

}  // namespace sdrv::ctl
