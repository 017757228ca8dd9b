#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/records.pb.h"

namespace sdrv::ctl {

/// What the reports of several worlds hold against one host.
struct SuspectHost {
  std::string host;
  std::uint32_t benched = 0;  ///< By that many worlds.
  std::uint32_t lost = 0;
  std::uint32_t failed_checks = 0;
  // The latest incident.
  std::int64_t time_ms = 0;
  std::string world;
  std::string reason;
};

/// In natural order. An incident is forgotten after a week, or once its host has run well.
std::vector<SuspectHost> FindSuspects(const std::vector<pb::Record>& reports,
                                      const std::string& cluster, std::int64_t now_ms);

/// As a host list.
std::string BenchedHosts(const pb::WorldStatus& world);

}  // namespace sdrv::ctl
