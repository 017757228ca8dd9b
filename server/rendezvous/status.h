#pragma once

#include "server/rendezvous/roster.h"

// A world's members, as sdrv-ctl and the reports show them.
namespace sdrv::rendezvous {

/// Adds to `status` who has come and who has not, and each host's state.
void DescribeMembers(const Roster& roster, const pb::Join& founder, const pb::Layout& layout,
                     bool assembling, bool with_hosts, TimePoint created_at,
                     pb::WorldStatus& status);

pb::Roster ListRanks(const Roster& roster, bool assembling);

}  // namespace sdrv::rendezvous
