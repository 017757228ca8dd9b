#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/rendezvous/roster.h"

namespace sdrv::rendezvous {

/// Who is there and who is not, while a world assembles.
struct Attendance {
  /// `founder` stands in for the members that have not come. Takes time linear in the world.
  Attendance(const Roster& roster, const pb::Join& founder, const pb::Layout& layout);

  /// "6 of 8 ranks joined; missing ranks 6-7 on node4".
  std::string Summary() const;

  std::uint32_t joined = 0;
  std::uint32_t expected = 0;
  std::vector<std::uint32_t> missing_ranks;  ///< Empty where the server hands out the ranks.
  std::vector<std::string> missing_hosts;    ///< Empty where the launcher names none.
  std::vector<std::string> present_hosts;
  /// Nothing tells the roles of those who are missing, nor how many ranks they bring.
  std::map<std::string, std::uint32_t> joined_by_role;
  std::uint32_t missing_members = 0;  ///< Where there are roles, and only members can be counted.
};

/// A host list in natural order, each host once.
std::string SortedHostList(std::vector<std::string> hosts);
/// The same, cut to fit a line of the log.
std::string NameHosts(std::vector<std::string> hosts);

/// "ranks 48-55 on gpu[017,023]", cut short to fit a line. Either list may be empty.
std::string RanksOnHosts(std::vector<std::uint32_t> ranks, std::vector<std::string> hosts);

}  // namespace sdrv::rendezvous
