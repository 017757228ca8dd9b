#include "client/ctl/status_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "client/ctl/names.h"
#include "client/ctl/suspects.h"
#include "common/base/clock.h"
#include "common/base/host_list.h"
#include "common/base/text.h"
#include "common/wire/failure.h"

namespace sdrv::ctl {
namespace {

constexpr std::size_t kBarWidth = 20;
constexpr std::size_t kMapRows = 8;
constexpr int kFinishedWorldsShown = 5;

/// Letters carry the state where colours do not. In the order of pb::State.
std::string Mark(pb::State state, const Terminal& terminal) {
  using enum Color;
  static constexpr std::array<std::pair<const char*, Color>, 9> kMarks{{{"_", kDim},
                                                                        {"=", kBlue},
                                                                        {"s", kCyan},
                                                                        {"o", kGreen},
                                                                        {"#", kGreen},
                                                                        {"x", kDim},
                                                                        {".", kYellow},
                                                                        {"?", kMagenta},
                                                                        {"X", kRed}}};
  const auto& [letter, color] = kMarks.at(pb::State_IsValid(state) ? state : 0);
  const bool solid = terminal.styled && (state == pb::STATE_RUNNING || state == pb::STATE_JOINED);
  return terminal.Paint(color, solid ? "■" : letter);
}

std::string ProgressBar(const pb::WorldStatus& world) {
  const std::size_t filled =
      std::min(kBarWidth, kBarWidth * world.joined() / std::max(world.world_size(), 1U));
  return fmt::format("[{}{}] {}/{}", std::string(filled, '#'), std::string(kBarWidth - filled, '.'),
                     world.joined(), world.world_size());
}

/// Where the hosts outnumber the cells, a cell stands for several and shows the worst.
std::string HostMap(const pb::WorldStatus& world, const Terminal& terminal) {
  std::vector<const pb::HostStatus*> hosts;
  std::map<pb::State, std::size_t> counts;
  std::size_t label_width = 0;
  for (const pb::HostStatus& host : world.hosts()) {
    hosts.push_back(&host);
    ++counts[host.state()];
    label_width = std::clamp<std::size_t>(host.name().size(), label_width, 24);
  }
  if (hosts.empty()) return "";
  std::ranges::sort(hosts, NaturalLess, &pb::HostStatus::name);
  const std::size_t columns = std::max<std::size_t>(
      (std::max(terminal.columns, label_width + 5) - label_width - 5) / 10 * 10, 10);
  const std::size_t per_cell = (hosts.size() + (columns * kMapRows) - 1) / (columns * kMapRows);

  std::string text;
  for (std::size_t first = 0; first < hosts.size(); first += per_cell) {
    if (first / per_cell % columns == 0) {
      text += fmt::format("{}  {:{}}  ", first == 0 ? "" : "\n",
                          Abridged(Printable(hosts[first]->name()), label_width), label_width);
    }
    pb::State worst = pb::STATE_UNKNOWN;
    for (std::size_t i = first; i < std::min(first + per_cell, hosts.size()); ++i) {
      worst = std::max(worst, hosts[i]->state());
    }
    text += Mark(worst, terminal);
  }
  text += fmt::format("\n  {}:", Counted(hosts.size(), "host"));
  for (const auto& [state, count] : counts) {
    text += fmt::format("  {} {} {}", Mark(state, terminal), count, Name(state));
  }
  return text + (per_cell > 1 ? fmt::format("  ({} to a mark)\n", per_cell) : "\n");
}

}  // namespace

std::vector<std::string> Troubles(const pb::WorldStatus& world) {
  std::vector<std::string> lines;
  const auto add = [&](std::string_view label, const std::string& list) {
    if (!list.empty()) lines.push_back(fmt::format("{}: {}", label, ShortList(list)));
  };
  for (const pb::Failure& failure : world.earlier_attempts()) {
    lines.push_back(
        fmt::format("attempt {} failed: {}", failure.attempt(), DescribeFailure(failure)));
  }
  if (world.has_first_failure()) {
    lines.push_back("first failure: " + DescribeFailure(world.first_failure()));
  }
  add("likely consequences, ranks", world.later_failures());
  add("missing ranks", world.missing_ranks());
  add("missing hosts", world.missing_hosts());
  add("silent hosts", world.silent_hosts());
  add("benched hosts", BenchedHosts(world));
  return lines;
}

std::string RenderStatus(const pb::ServerStatus& status, const Terminal& terminal,
                         std::int64_t now_ms) {
  const auto since = [&](std::int64_t from_ms, std::int64_t to_ms) {
    return FormatDuration(
        Duration(std::max<std::int64_t>((to_ms != 0 ? to_ms : now_ms) - from_ms, 0)));
  };
  std::string text =
      Printable(fmt::format("server {}{}, up {}", status.endpoint(),
                            status.job_id().empty() ? "" : " of job " + status.job_id(),
                            since(status.started_ms(), 0))) +
      "\n";
  for (const std::string& warning : status.warnings()) {
    text += terminal.Paint(Color::kYellow, Printable("warning: " + warning)) + "\n";
  }
  if (status.worlds().empty()) return text + "no worlds yet\n";

  Table table({"WORLD", "STATE", "ATTEMPT", "TIME", "RANKS"});
  std::string details;
  for (int i = 0; i < status.worlds_size(); ++i) {
    const pb::WorldStatus& world = status.worlds(i);
    if (!IsCurrent(world) && i + kFinishedWorldsShown < status.worlds_size()) continue;
    table.Add({world.id(), Name(world.stage()), std::to_string(world.attempt()),
               since(world.created_ms(), world.ended_ms()), ProgressBar(world)});
    if (world.hosts().empty()) continue;
    details += "\n" + terminal.Paint(Color::kBold, Printable("world " + world.id())) + "\n" +
               HostMap(world, terminal);
    for (const std::string& trouble : Troubles(world)) details += "  " + Printable(trouble) + "\n";
  }
  return text + "\n" + table.Render(terminal) + details;
}

}  // namespace sdrv::ctl
