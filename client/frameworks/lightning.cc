#include "client/frameworks/lightning.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/os/forked_call.h"

namespace sdrv::client {
namespace {

constexpr Duration kPatienceWithScript = 200ms;

bool MentionsLightning(const std::string& path) {
  return ReadFile(path).value_or("").find("lightning") != std::string::npos;
}

bool RunsLightning(const std::vector<std::string>& command, const std::string& search_path) {
  const auto script =
      std::ranges::find_if(command, [](const auto& word) { return word.ends_with(".py"); });
  if (script != command.end()) return MentionsLightning(*script);
  if (command[0].find('/') != std::string::npos) return MentionsLightning(command[0]);
  return std::ranges::any_of(Split(search_path, ":"), [&](std::string_view folder) {
    return MentionsLightning(fmt::format("{}/{}", folder, command[0]));
  });
}

}  // namespace

std::string AdviceForLightning(const std::vector<std::string>& command,
                               const Environment& environment) {
  const auto call = ForkedCall::Try([&]() -> std::string {
    if (!RunsLightning(command, environment.Get("PATH"))) return "";
    return "if Lightning says that its devices do not match the world size, give sdrv-client "
           "--nproc-per-node the number of devices, since Lightning starts no processes under it";
  });
  return call ? call->Await(kPatienceWithScript).value_or("") : "";
}

}  // namespace sdrv::client
