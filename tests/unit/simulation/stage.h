#pragma once

#include "tests/unit/simulation/network.h"
#include "tests/unit/simulation/referee.h"

namespace sdrv::simulation {

/// What the server and the clients of one run have in common.
struct Stage {
  Stage(std::uint64_t seed, bool traced) : dice(seed), timeline(traced) {}

  Dice dice;
  Timeline timeline;
  Scenario scenario{dice};
  Network network{timeline, dice, scenario.max_latency};
  Referee referee{scenario};
  std::uint16_t last_port = 1024;
  std::map<std::string, pb::WorldStatus> reports;  ///< The state directory.
};

}  // namespace sdrv::simulation
