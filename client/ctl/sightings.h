#pragma once

#include <string>
#include <vector>

#include "client/ctl/json.h"
#include "client/ctl/options.h"

// What is known of worlds whose server may have gone. Lists are oldest first.
namespace sdrv::ctl {

/// The recorded worlds, brought up to date by their servers where those still answer. An empty
/// `job` stands for all.
std::vector<Sighting> ListWorlds(const Options& options, const std::string& job);

/// The worlds that the user means: of their job or array, or else of the latest job.
std::vector<Sighting> FindReports(const Options& options);

/// Its server is gone or out of reach, and its report does not say how it ended.
inline bool IsOutOfSight(const Sighting& sighting) {
  return sighting.state == "dead" || sighting.state == "unreachable";
}

}  // namespace sdrv::ctl
