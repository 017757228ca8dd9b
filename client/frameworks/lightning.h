#pragma once

#include <string>
#include <vector>

#include "common/base/environment.h"

namespace sdrv::client {

/// Lightning takes a rank with torchrun's variables for a process that was started for it, and
/// fails if it has more devices than that. This is the advice for a node's only rank that has
/// failed. It is empty unless the rank's script mentions Lightning.
std::string AdviceForLightning(const std::vector<std::string>& command,
                               const Environment& environment);

}  // namespace sdrv::client
