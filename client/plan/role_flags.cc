#include "client/plan/role_flags.h"

#include <algorithm>

#include "client/plan/plan.h"
#include "common/base/error.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/wire/roles.h"

namespace sdrv::client {
namespace {

/// Those of all of sdrv's programs that end like a role's.
constexpr std::array<std::string_view, 4> kTakenVariables{"SDRV_WORLD_SIZE", "SDRV_RANK0_ADDR",
                                                          "SDRV_RESERVE_PORT", "SDRV_MAX_SIZE"};

std::string ParseRole(std::string_view text) {
  const std::string_view name = Trim(text);
  if (name.size() > kMaxRoleBytes) {
    FailUsage("it is longer than the limit of {} bytes", kMaxRoleBytes);
  }
  if (!IsRoleName(name)) {
    FailUsage("'{}' is not a name such as trainer: a letter, then letters, digits, _ and -", name);
  }
  const std::string prefix = VariablePrefixOf(name);
  for (const char* suffix : {"ADDR", "PORT", "SIZE"}) {
    if (std::ranges::count(kTakenVariables, prefix + suffix) == 0) continue;
    FailUsage("'{}' would set {}{}, which has a meaning already; choose another name", name, prefix,
              suffix);
  }
  return std::string(name);
}

}  // namespace

void DeclareRoles(CommandLine& line, Options& options) {
  line.Section("Roles");
  line.Option("--role", "NAME",
              "Members of one role form a group with its own RANK, WORLD_SIZE, MASTER_ADDR and "
              "MASTER_PORT. All roles assemble, fail and restart together. Implies --supervise",
              [&](std::string_view text) {
                options.role = ParseRole(text);
                options.supervise = true;
              });
  line.Option("--end-with", "RANK|ROLE",
              "The world is finished when this rank or role has exited with 0. The others are then "
              "ended, and their statuses do not count. Implies --supervise",
              [&](std::string_view text) {
                options.end_with_rank.reset();
                options.end_with_role.clear();
                if (Trim(text).find_first_of("0123456789+-") == 0) {
                  options.end_with_rank = ParseCount(text, 0, kMaxWorldSize - 1);
                } else {
                  options.end_with_role = ParseRole(text);
                }
                options.supervise = true;
              });
}

void CheckRoleFlags(const Options& options) {
  const bool has_role = !options.role.empty();
  if (!has_role && !options.end_with_role.empty()) {
    FailUsage("--end-with {} names a role, so give every member a --role", options.end_with_role);
  }
  if (has_role && options.end_with_rank) {
    FailUsage("each role counts its ranks from 0, so give --end-with a role instead of a rank");
  }
  if (options.continue_on_failure && has_role) {
    FailUsage("roles fail together, so --role cannot be combined with --on-failure continue");
  }
  if (options.continue_on_failure && options.end_with_rank) {
    FailUsage(
        "--end-with cannot be combined with --on-failure continue: if that rank failed, nothing "
        "would end the others");
  }
  if (has_role && options.nodes && options.nodes->min < options.nodes->max) {
    FailUsage(
        "a world with roles cannot be elastic, so --role cannot be combined with --nodes MIN:MAX");
  }
  if (has_role && options.preemptible) {
    FailUsage("a world with roles has no spares, so --role cannot be combined with --preemptible");
  }
}

std::optional<Options> OptionsToTellOtherRoles(const std::vector<std::string>& arguments,
                                               Environment environment,
                                               const std::string& mistake) {
  const auto flags_end = std::ranges::find(arguments, "--");
  const auto has_flag = [&](std::string_view flag) {
    return std::any_of(arguments.begin(), flags_end,
                       [&](const std::string& word) { return word.starts_with(flag); });
  };
  const bool may_have_roles = has_flag("--role") || has_flag("--end-with") ||
                              environment.Has("SDRV_ROLE") || environment.Has("SDRV_END_WITH");
  if (!may_have_roles || has_flag("--dry-run")) return std::nullopt;
  environment.Unset("SDRV_ROLE");
  environment.Unset("SDRV_END_WITH");
  try {
    std::optional<Options> options = ParseOptions({"--", "true"}, environment);
    MakePlan(*options, environment);
    options->mistake = mistake;
    return options;
  } catch (const Error&) {
    FailUsage("{}", mistake);  // Without its flags it cannot find the others.
  }
}

}  // namespace sdrv::client
