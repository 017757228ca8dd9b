#include "common/wire/roles.h"

#include <algorithm>
#include <cctype>

#include "common/base/environment.h"

namespace sdrv {

bool IsRoleName(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  return !name.empty() && name.size() <= kMaxRoleBytes && std::ranges::all_of(name, allowed) &&
         std::isalpha(static_cast<unsigned char>(name[0])) != 0;
}

std::string VariablePrefixOf(std::string_view role) { return SdrvVariable(role) + "_"; }

std::string EndWithOf(const pb::Terms& terms) {
  return terms.has_end_with_rank() ? std::to_string(terms.end_with_rank()) : terms.end_with_role();
}

}  // namespace sdrv
