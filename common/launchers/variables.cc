#include <cerrno>
#include <numeric>
#include <unordered_map>

#include "common/base/error.h"
#include "common/base/host_list.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/launchers/launcher.h"
#include "common/os/address.h"
#include "common/os/file.h"

namespace sdrv {
namespace {

constexpr std::size_t kMaxHostFileBytes = 64U << 20U;

/// Reads "n1", "n1 32 ...", "n1 slots=32" or "n1:32".
std::pair<std::string, std::uint32_t> ParseHostLine(std::string_view line) {
  const bool numeric = IpAddress::FromText(line.substr(0, line.find_first_of(" \t"))).has_value();
  const auto words = Split(line, numeric ? " \t=" : " \t:=");  // IPv6 has colons of its own.
  const std::size_t count_at = words.size() > 2 && Lower(words[1]) == "slots" ? 2 : 1;
  const bool plausible = !words.empty() && words[0].size() <= kMaxHostNameBytes &&
                         words[0].find_first_of(",;\"'[]") == std::string_view::npos;
  if (!plausible) FailUsage("'{}' is not a host name", Abridged(line, 80));
  return {std::string(words[0]),
          words.size() > count_at ? ParseCount(words[count_at], 0, kMaxWorldSize) : 1};
}

}  // namespace

std::uint32_t HostSlots::Total() const {
  const std::uint64_t total = std::accumulate(slots.begin(), slots.end(), std::uint64_t{0});
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(total, UINT32_MAX));
}

std::string LauncherVariables::Text(std::string_view name) {
  std::string value = ValidUtf8(environment_.Get(name));
  if (!value.empty()) used_.emplace(name, value);
  return value;
}

std::optional<std::uint32_t> LauncherVariables::Number(std::string_view name) {
  if (!Has(name)) return std::nullopt;
  return Naming(name, [&] { return ParseCount(Text(name), 0, UINT32_MAX); });
}

std::vector<std::string> LauncherVariables::HostList(std::string_view name) {
  return Naming(name, [&] { return ParseHostList(Text(name)); });
}

HostSlots LauncherVariables::HostFile(std::string_view name) {
  const std::string path = Text(name);
  if (path.empty()) return {};
  return Naming(fmt::format("{}={}", name, path), [&] {
    const auto content = ReadFile(path, kMaxHostFileBytes);
    if (!content) FailErrno("cannot read the host file");
    std::vector<std::pair<std::string, std::uint32_t>> entries;
    for (const std::string& line : NonBlankLines(*content)) {
      const std::string entry = ValidUtf8(Trim(std::string_view(line).substr(0, line.find('#'))));
      if (!entry.empty()) entries.push_back(ParseHostLine(entry));
    }
    if (entries.empty()) FailUsage("the host file names no host");
    return Tally(entries);
  });
}

HostSlots LauncherVariables::Tally(
    const std::vector<std::pair<std::string, std::uint32_t>>& entries) {
  HostSlots hosts;
  std::unordered_multimap<std::string, std::size_t> by_short_name;
  for (const auto& [name, slots] : entries) {
    if (slots == 0) continue;
    const bool numeric = name.find_first_not_of("0123456789.") == std::string::npos;
    const std::string short_name = numeric ? name : Lower(name.substr(0, name.find('.')));
    auto [known, end] = by_short_name.equal_range(short_name);
    while (known != end && !SameHost(hosts.names[known->second], name)) ++known;
    if (known != end) {
      hosts.slots[known->second] = std::min(hosts.slots[known->second] + slots, kMaxWorldSize + 1);
      continue;
    }
    if (hosts.names.size() == kMaxHosts) FailUsage("more than the limit of {} hosts", kMaxHosts);
    by_short_name.emplace(short_name, hosts.names.size());
    hosts.names.push_back(Lower(name));
    hosts.slots.push_back(slots);
  }
  return hosts;
}

}  // namespace sdrv
