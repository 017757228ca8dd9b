#pragma once

#include "client/plan/options.h"
#include "common/cli/command_line.h"

namespace sdrv::client {

/// Declares --role and --end-with.
void DeclareRoles(CommandLine& line, Options& options);

/// Once all flags are known: throws a usage Error for one that makes no sense beside those two.
void CheckRoleFlags(const Options& options);

/// The tasks of a launch with roles have different flags, so the others would wait for a task whose
/// own are wrong. These options take its `mistake` to them. Nothing if there is no sign of roles.
std::optional<Options> OptionsToTellOtherRoles(const std::vector<std::string>& arguments,
                                               Environment environment, const std::string& mistake);

}  // namespace sdrv::client
