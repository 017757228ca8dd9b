#pragma once

#include <string>

#include "client/plan.h"
#include "client/trainers/trainers.h"

namespace sdrv::client {

/// What --dry-run prints: one "name: value" a line.
std::string DescribePlan(const Options& options, const Plan& plan, const Environment& environment,
                         const Trainer& rehearsal);

}  // namespace sdrv::client
