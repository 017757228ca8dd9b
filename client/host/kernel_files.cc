#include "client/host/kernel_files.h"

#include <glob.h>

#include <algorithm>

#include "common/base/host_list.h"
#include "common/base/text.h"
#include "common/os/file.h"

namespace sdrv::client {

std::vector<std::string> Glob(const std::string& pattern) {
  glob_t matches{};
  glob(pattern.c_str(), GLOB_NOSORT | GLOB_BRACE, nullptr, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  std::ranges::sort(paths, NaturalLess);
  return paths;
}

std::string ReadAttribute(const std::string& path) {
  return std::string(Trim(ReadFile(path).value_or("")));
}

std::string FieldOf(std::string_view text, std::string_view name) {
  for (const std::string_view line : Split(text, "\n")) {
    if (!line.starts_with(name) || line.find_first_of(": \t", name.size()) != name.size()) continue;
    const auto words = Split(line.substr(name.size()), ": \t");
    if (!words.empty()) return std::string(words.front());
  }
  return "";
}

std::optional<std::uint64_t> NumberOf(std::string_view text, std::string_view name) {
  return ToNumber<std::uint64_t>(FieldOf(text, name));
}

}  // namespace sdrv::client
