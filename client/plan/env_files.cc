#include "client/plan/env_files.h"

#include "common/base/crypto.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/address.h"
#include "common/os/forked_call.h"
#include "common/os/log.h"

namespace sdrv::client {
namespace {

constexpr Duration kPatienceWithFolder = 2s;

/// False if this host has no such folder for us, as when TMPDIR came from the login node.
bool WriteInTime(const std::string& folder, const std::string& path, const std::string& text) {
  ForkedCall call([&]() -> std::string {
    if (access(folder.c_str(), W_OK) != 0) return "";
    PublishFile(path, text, 0600, IfExists::kReplace);
    return path;
  });
  const auto written = call.Await(kPatienceWithFolder);
  if (!written) Fail("{} has not answered for {}", folder, FormatDuration(kPatienceWithFolder));
  return !written->empty();
}

}  // namespace

EnvFiles::EnvFiles(const Environment& environment) : folders_{"/tmp", "/dev/shm"} {
  const std::string own = environment.Get("TMPDIR");
  if (own.starts_with('/') && own != "/tmp") folders_.insert(folders_.begin(), own);
}

std::string EnvFiles::Write(const std::string& text) {
  for (; !folders_.empty(); folders_.erase(folders_.begin())) {
    const std::string path = fmt::format("{}/sdrv-{}.env", folders_.front(), Hex(RandomBytes(12)));
    try {
      if (WriteInTime(folders_.front(), path, text)) return paths_.emplace_back(path);
    } catch (const Error& error) {
      Logf(Level::kWarning, "{{sdrv.ENV_FILE}} on {}: {}; trying another folder", OwnHostName(),
           error.what());
    }
  }
  Fail("{{sdrv.ENV_FILE}} on {}: no folder takes the file; set TMPDIR to one that is writable",
       OwnHostName());
}

void EnvFiles::RemoveAll() {
  if (paths_.empty()) return;
  try {
    ForkedCall([&] {
      for (const std::string& path : paths_) unlink(path.c_str());
      return std::string();
    }).Await(kPatienceWithFolder);
  } catch (const Error& error) {
    Logf(Level::kWarning, "cannot remove {}: {}", paths_.front(), error.what());
  }
  paths_.clear();
}

}  // namespace sdrv::client
