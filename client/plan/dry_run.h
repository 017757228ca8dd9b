#pragma once

#include <string>

#include "client/plan/plan.h"
#include "client/plan/trainer_setup.h"

namespace sdrv::client {

/// What --dry-run prints: one "name: value" a line.
std::string DescribePlan(const Options& options, const Plan& plan, const Environment& environment,
                         const Trainer& preview);

}  // namespace sdrv::client
