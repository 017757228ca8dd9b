#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/devices.h"
#include "client/options.h"
#include "client/plan.h"

// What each framework reads from the environment. All such knowledge is in this folder.
namespace sdrv::client {

/// One rank's place in its world.
struct RankPlace {
  const pb::Assignment& assignment;
  std::uint32_t rank = 0;
  std::uint32_t local_rank = 0;
  GpuView gpus;
  std::string error_file;
};

/// The names of the ports to reserve on rank 0's host, besides MASTER_PORT.
std::vector<std::string> PortsToReserve(const Options& options);

/// The variables that sdrv defines for a rank. Placeholders may name any of them.
Environment RankVariables(const Options& options, const Plan& plan, const RankPlace& place,
                          const Environment& inherited);

/// The trainer's whole environment, from the inherited one and RankVariables.
Environment TrainerEnvironment(const Options& options, const Plan& plan, const RankPlace& place,
                               Environment inherited, const Environment& variables);

}  // namespace sdrv::client
