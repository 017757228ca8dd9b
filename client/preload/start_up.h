#pragma once

#include <sys/types.h>

#include <vector>

namespace sdrv::client {

/// Blocks while these trainers are starting up. Importing, building a model and reading a
/// checkpoint all make a process grow, and training does not.
void AwaitEndOfStartUp(const std::vector<pid_t>& trainers);

}  // namespace sdrv::client
