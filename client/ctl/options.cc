#include "client/ctl/options.h"

#include "client/ctl/commands.h"
#include "client/ctl/names.h"
#include "common/base/error.h"
#include "common/base/host_list.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/cli/command_line.h"

namespace sdrv::ctl {
namespace {

using Text = std::string_view;
constexpr unsigned kOnlyFlag = CommandLine::kNoVariable;

Manual About() {
  return {
      .name = "sdrv-ctl",
      .synopsis = "COMMAND [FLAGS]",
      .summary = "inspect and end training jobs",
      .description =
          "Shows what sdrv's servers and worlds are doing, and ends them. The server is that of "
          "--rdzv, else of JOB, else of SDRV_RDZV, else of the current job, else your only running "
          "one.",
      .examples = {{"sdrv-ctl status 48151 --watch", "Who has joined, and who is missing"},
                   {"sdrv-ctl ranks 48151 --state failed", "Where the failed ranks ran"},
                   {"sdrv-ctl report 48151", "What happened to a job that has gone"},
                   {"srun sdrv-ctl doctor", "Check a job's nodes"}},
      .appendix = {{"Exit status",
                    {{"0", "Done, or healthy"},
                     {"1", "Failed, or unhealthy"},
                     {"2", "Bad usage"},
                     {"3", "No server answers"}}}}};
}

CommandLine& AddCommand(CommandLine& parent, Options& options, const char* name, const char* help,
                        Action action) {
  return parent.Subcommand(name, help, [&options, action] { options.action = action; });
}

CommandLine& AddJobCommand(CommandLine& line, Options& options, const char* name, const char* help,
                           Action action) {
  CommandLine& command = AddCommand(line, options, name, help, action);
  command.Argument(
      "JOB", "A job's or a world's id", [&](Text text) { options.job = ValidUtf8(Trim(text)); },
      false);
  return command;
}

void DeclareRankFilters(CommandLine& ranks, Options& options) {
  ranks.Option(
      "--host", "LIST", "Only ranks on these hosts",
      [&](Text text) { options.hosts = ParseHostList(text); }, kOnlyFlag);
  ranks.Option(
      "--state", Join(StateNames(), "|"), "Only ranks in these states",
      [&](Text text) { options.states.push_back(StateNames()[ParseChoice(text, StateNames())]); },
      kOnlyFlag | CommandLine::kRepeatable);
  ranks.Option(
      "--rank", "RANGES", "Only these ranks, as in 0-3,7",
      [&](Text text) {
        const std::size_t dash = text.find('-');
        const std::uint32_t first = ParseCount(text.substr(0, dash), 0, kMaxWorldSize);
        options.ranks.emplace_back(
            first,
            dash == Text::npos ? first : ParseCount(text.substr(dash + 1), first, kMaxWorldSize));
      },
      kOnlyFlag | CommandLine::kRepeatable);
}

void DeclareStore(CommandLine& store, Options& options) {
  const auto with_key = [&](const char* name, const char* help, Action action) -> CommandLine& {
    CommandLine& command = AddCommand(store, options, name, help, action);
    command.Argument(
        "KEY", "As PyTorch's TCPStore names it",
        [&](Text text) { options.keys.emplace_back(text); }, true, action == StoreWait);
    return command;
  };
  with_key("get", "Print a key's value", StoreGet);
  with_key("set", "Set a key", StoreSet)
      .Argument(
          "VALUE", "Default, or -: standard input",
          [&](Text text) {
            if (text != "-") options.value = text;
          },
          false);
  with_key("add", "Add to a counter and print it", StoreAdd)
      .Argument(
          "N", "Default 1",
          [&](Text text) {
            const auto delta =
                ToNumber<std::int64_t>(Trim(text.substr(text.starts_with('+') ? 1 : 0)));
            if (!delta) FailUsage("'{}' is not a whole number", text);
            options.delta = *delta;
          },
          false);
  with_key("wait", "Wait until the keys exist", StoreWait);
  AddCommand(store, options, "list", "List the keys", StoreList);
  with_key("delete", "Delete a key", StoreDelete);
}

}  // namespace

std::optional<Options> ParseOptions(const std::vector<std::string>& arguments) {
  Options options{.environment = Environment::OfThisProcess()};
  CommandLine line(About());
  line.Section("All commands");
  line.Option(
      "--rdzv", "HOST:PORT", "The server", [&](Text text) { options.rdzv = ParseEndpoint(text); },
      kOnlyFlag);
  line.Option(
      "--world", "ID", "Only this world; for store, that world's own store",
      [&](Text text) { options.world = ValidUtf8(text); }, kOnlyFlag);
  line.Option(
      "--timeout", "T", "How long to wait (default 5s; for store wait, 10m)",
      [&](Text text) { options.timeout = ParseDuration(text); }, kOnlyFlag);
  line.Flag("--json", "Print JSON instead of a table", options.json, kOnlyFlag);
  line.TokenFlags(options.token);

  AddJobCommand(line, options, "status", "Show the worlds and their hosts", Status)
      .Flag("--watch", "Redraw every second", options.watch, kOnlyFlag);
  AddJobCommand(line, options, "health",
                "Exit 0 (healthy), 1 (a failed rank or silent host) or 3 (no server)", Health);
  AddCommand(line, options, "list", "List your running and recent jobs", List);
  DeclareRankFilters(AddJobCommand(line, options, "ranks", "List a world's ranks", Ranks), options);
  AddJobCommand(line, options, "report", "Say what happened to a job, even after it has gone",
                Report);
  AddJobCommand(line, options, "metrics", "Print metrics in Prometheus' text format", Metrics);
  AddJobCommand(line, options, "abort", "End a world's trainers", Abort)
      .Flag("--all", "Even if that ends several unrelated worlds", options.all, kOnlyFlag);
  AddJobCommand(line, options, "stop", "Stop the server; running trainers go on", Stop)
      .Flag("--all", "Even if it has worlds of other jobs", options.all, kOnlyFlag);
  AddCommand(line, options, "doctor", "Check this host for what makes launches fail", Doctor);
  DeclareStore(line.Subcommand("store", "Read and write a c10d store", nullptr), options);

  if (!line.Parse(arguments, options.environment)) return std::nullopt;
  return options;
}

}  // namespace sdrv::ctl
