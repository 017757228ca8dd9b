#pragma once

#include <string_view>

namespace sdrv {

/// Whether two ids name one job or world. Flux begins the same id with "ƒ" or "f", by the locale.
inline bool SameId(std::string_view a, std::string_view b) {
  constexpr std::string_view kHookedF = "ƒ";
  const auto respells = [&](std::string_view hooked, std::string_view plain) {
    return hooked.starts_with(kHookedF) && plain.starts_with('f') &&
           hooked.substr(kHookedF.size()) == plain.substr(1);
  };
  return a == b || respells(a, b) || respells(b, a);
}

}  // namespace sdrv
