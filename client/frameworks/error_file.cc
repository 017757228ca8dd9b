#include "client/frameworks/error_file.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "common/base/clock.h"
#include "common/base/crypto.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/os/file.h"
#include "common/os/forked_call.h"
#include "common/os/log.h"

namespace sdrv::client {
namespace {

constexpr Duration kPatienceWithTmpdir = 1s;

enum class Folder : char { kUnusable, kLocal, kRemote };

Folder InspectFolder(const std::string& path) {
  constexpr std::uint32_t kXfsMagic = 0x58465342;  // Older headers lack it.
  constexpr std::array<std::uint32_t, 5> kLocalTypes{TMPFS_MAGIC, EXT4_SUPER_MAGIC, kXfsMagic,
                                                     BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
  // A TMPDIR that came from the login node need not exist here.
  if (access(path.c_str(), W_OK) != 0) return Folder::kUnusable;
  struct statfs status{};
  statfs(path.c_str(), &status);
  const bool local = std::ranges::count(kLocalTypes, static_cast<std::uint32_t>(status.f_type)) > 0;
  return local ? Folder::kLocal : Folder::kRemote;
}

/// Each folder is asked once, so that no restart waits for it.
Folder KindOfFolder(const std::string& path) {
  static std::map<std::string, Folder> known{{"/tmp", Folder::kLocal}};
  const auto [entry, is_new] = known.emplace(path, Folder::kUnusable);
  if (!is_new || !path.starts_with('/')) return entry->second;
  const auto call =
      ForkedCall::Try([&] { return std::string{static_cast<char>(InspectFolder(path))}; });
  if (const auto answer = call ? call->Await(kPatienceWithTmpdir) : std::nullopt) {
    entry->second = static_cast<Folder>(answer->front());
  } else if (call) {
    Logf(Level::kWarning, "TMPDIR={} does not answer, so sdrv uses /tmp for its own files", path);
  }
  return entry->second;
}

}  // namespace

std::string NewErrorFilePath(const Environment& environment) {
  std::string folder = environment.Get("TMPDIR");
  if (KindOfFolder(folder) == Folder::kUnusable) folder = "/tmp";
  return folder + "/sdrv-error-" + Hex(RandomBytes(12)) + ".json";
}

bool ErrorFileMayHang(const std::string& path) {
  return KindOfFolder(path.substr(0, path.rfind('/'))) == Folder::kRemote;
}

void ParseErrorFile(std::string_view content, pb::RankEnded& ended) {
  const auto json = nlohmann::json::parse(content, nullptr, false);
  const auto text_at = [&](std::initializer_list<const char*> path) {
    const nlohmann::json* node = &json;
    for (const char* key : path) {
      if (!node->contains(key)) return std::string();
      node = &(*node)[key];
    }
    return node->is_string() ? node->get<std::string>() : std::string();
  };
  const std::string message = text_at({"message"}) + text_at({"message", "message"});
  ended.set_error(ValidUtf8(Abridged(message.substr(0, message.find('\n')), 1000)));
  std::string traceback = text_at({"message", "extraInfo", "py_callstack"});
  if (traceback.size() > kMaxTracebackBytes) {
    traceback.erase(0, traceback.size() - kMaxTracebackBytes);
  }
  ended.set_traceback(ValidUtf8(traceback));
}

pb::RankEnded TakeErrorFile(const std::string& path) {
  pb::RankEnded ended;
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return ended;
  // An age means the same on every host, whatever its clock says.
  const std::int64_t written_ms =
      (status.st_mtim.tv_sec * 1000) + (status.st_mtim.tv_nsec / 1'000'000);
  ended.set_error_age_ms(
      static_cast<std::uint64_t>(std::max<std::int64_t>(UnixMillis() - written_ms, 0)));
  ParseErrorFile(ReadFile(path).value_or(""), ended);
  unlink(path.c_str());
  return ended;
}

}  // namespace sdrv::client
