#include <thread>

#include "client/ctl/commands.h"
#include "client/ctl/json.h"
#include "client/ctl/servers.h"
#include "client/ctl/status_view.h"
#include "common/wire/stalls.h"

namespace sdrv::ctl {
namespace {

constexpr Duration kPauseForStacks = 100ms;
/// The prompt needs room too.
constexpr std::size_t kRowsBesideStacks = 2;

}  // namespace

int Stacks(const Options& options) {
  Reply server = FindServers(options).back();
  for (const auto& [first, last] : options.ranks) {
    pb::Command::RankRange& range = *server.command.add_ranks();
    range.set_first(first);
    range.set_last(last);
  }
  // The server answers at once, and so is asked until the members have answered it.
  pb::Answer answer = AskAgain(options, server, pb::Command::STACKS);
  while (!answer.has_stacks()) {
    std::this_thread::sleep_for(kPauseForStacks);
    server.command.set_snapshot(answer.snapshot());
    answer = AskAgain(options, server, pb::Command::STACKS);
  }
  if (answer.stacks().groups().empty()) {
    Fail("world {} has no such rank", answer.stacks().world_id());
  }
  const Terminal terminal = Terminal::Detect(options.environment);
  // Whoever names ranks wants to see them all.
  const std::size_t lines = !options.ranks.empty() ? SIZE_MAX
                            : terminal.styled
                                ? std::max(terminal.rows, kRowsBesideStacks) - kRowsBesideStacks
                                : kLinesOfStacksInLog;
  Print(options.json ? StacksJson(answer.stacks())
                     : PaintStacks(answer.stacks(), lines, "", terminal));
  return 0;
}

}  // namespace sdrv::ctl
