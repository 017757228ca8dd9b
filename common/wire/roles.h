#pragma once

#include <string>
#include <string_view>

#include "proto/member.pb.h"

// Roles and --end-with, in the terms and words that members, the server and sdrv-ctl share. Ranks
// are counted within their role, and a world without roles is one role that has no name.
namespace sdrv {

/// Every member is told of every role.
inline constexpr int kMaxRoles = 64;
inline constexpr std::size_t kMaxRoleBytes = 32;

/// A letter, then letters, digits, '_' and '-'. Such a name fits a variable, a path and a log.
bool IsRoleName(std::string_view name);

/// "SDRV_REWARD_MODEL_" for the role reward-model.
std::string VariablePrefixOf(std::string_view role);

/// "trainer rank 3" from "rank 3", which stays as it is if there is no role.
inline std::string OfRole(const std::string& role, const std::string& text) {
  return role.empty() ? text : role + " " + text;
}

inline bool HasRoles(const pb::Join& join) { return !join.terms().role().empty(); }

/// The value of --end-with. Empty without that flag.
std::string EndWithOf(const pb::Terms& terms);

}  // namespace sdrv
