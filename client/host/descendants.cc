#include "client/host/descendants.h"

#include <dirent.h>

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "common/os/process.h"

namespace sdrv::client {
namespace {

constexpr std::size_t kMaxSocketTableBytes = 64U << 20U;

/// The entries of a folder in /proc that are numbers.
std::vector<int> NumberedEntries(const std::string& path) {
  std::vector<int> numbers;
  DIR* const folder = opendir(path.c_str());
  if (folder == nullptr) return numbers;
  while (const dirent* const entry = readdir(folder)) {
    if (const auto number = ToNumber<int>(entry->d_name)) numbers.push_back(*number);
  }
  closedir(folder);
  return numbers;  // The kernel lists them in ascending order.
}

}  // namespace

std::vector<pid_t> Descendants::List() {
  std::vector<std::pair<pid_t, pid_t>> parents;
  auto known = parents_.begin();
  for (const pid_t pid : NumberedEntries("/proc")) {
    while (known != parents_.end() && known->first < pid) ++known;
    if (known != parents_.end() && known->first == pid) {
      parents.push_back(*known);
    } else if (const auto process = InspectProcess(pid)) {
      parents.emplace_back(pid, process->parent);
    }
  }
  parents_ = std::move(parents);

  if (std::ranges::count(parents_, root_, &std::pair<pid_t, pid_t>::first) == 0) return {};
  std::vector<pid_t> tree{root_};
  for (std::size_t i = 0; i < tree.size(); ++i) {
    for (const auto& [pid, parent] : parents_) {
      if (parent == tree[i] && pid != root_) tree.push_back(pid);
    }
  }
  return tree;
}

Environment EnvironmentOf(pid_t pid) {
  const std::string text = ReadFile(fmt::format("/proc/{}/environ", pid)).value_or("");
  Environment environment;
  for (const std::string_view entry : Split(text, std::string_view("\0", 1))) {
    const std::size_t equals = entry.find('=');
    environment.Set(std::string(entry.substr(0, equals)), std::string(entry.substr(equals + 1)));
  }
  return environment;
}

bool IsConnectedTo(std::uint32_t port, const std::vector<pid_t>& pids) {
  std::set<std::string> sockets{"socket:[0]"};  // That of a connection which has been closed.
  for (const pid_t pid : pids) {
    for (const int fd : NumberedEntries(fmt::format("/proc/{}/fd", pid))) {
      sockets.insert(DescriptorTarget(pid, fd));
    }
  }
  const std::string remote_port = fmt::format(":{:04X}", port);
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string table = ReadFile(path, kMaxSocketTableBytes).value_or("");
    for (const std::string_view line : Split(table, "\n")) {
      const auto fields = Split(line, " ");
      if (fields.size() > 9 && fields[2].ends_with(remote_port) &&
          sockets.contains(fmt::format("socket:[{}]", fields[9]))) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace sdrv::client
