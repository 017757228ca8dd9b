#include "client/plan/options.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "common/base/error.h"
#include "common/base/host_list.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/cli/command_line.h"
#include "common/launchers/launcher.h"

namespace sdrv::client {
namespace {

using Text = std::string_view;

Manual About() {
  return {
      .name = "sdrv-client",
      .synopsis = "[FLAGS] -- CMD...",
      .summary = "start one task of a multi-node training job",
      .description =
          "Waits until every rank of a job has arrived, then runs CMD with its rank and the "
          "master's address. In CMD, {sdrv.NAME} becomes the value of the exported variable NAME. "
          "Every flag has a variable: --world-size is SDRV_WORLD_SIZE.",
      .examples = {{"srun sdrv-client -- python train.py", "Under Slurm, one task for each rank"},
                   {"srun sdrv-client --store server --max-restarts 3 -- python train.py",
                    "A large job that starts again after a failure"},
                   {"sdrv-client --nproc-per-node gpu -- python train.py", "On a workstation"},
                   {"sdrv-client --rdzv node1 --world-id run7 --world-size 8 -- python train.py",
                    "Without a launcher: run this eight times, on any hosts"}},
      .appendix = {{"Exported variables",
                    {{"RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE",
                      "As under torchrun, whose other variables are set too"},
                     {"MASTER_ADDR, MASTER_PORT", "Where the world's store is"},
                     {"NODE_RANK, NNODES", "This host's place among the world's hosts"},
                     {"SDRV_DEVICE", "The index of this rank's GPU"}}},
                   {"Exit status",
                    {{"CMD's", "The world formed. A supervisor gives that of the first failure"},
                     {"1", "No world: timed out, refused or aborted"},
                     {"2", "Bad usage"},
                     {"126, 127", "CMD cannot run, here or on another member"}}}}};
}

Duration ParseAtLeast(Text text, Duration least) {
  const Duration duration = ParseDuration(text);
  if (duration < least) FailUsage("'{}' is shorter than {}", text, FormatDuration(least));
  return duration;
}

std::string ParseName(Text text, std::size_t limit) {
  std::string name = ValidUtf8(Trim(text));
  if (name.empty()) FailUsage("the value is empty");
  if (name.size() > limit) FailUsage("it is longer than the limit of {} bytes", limit);
  return name;
}

void AddReservedPort(Text name, std::vector<std::string>& names) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (!std::ranges::all_of(name, allowed) ||
      std::isdigit(static_cast<unsigned char>(name[0])) != 0) {
    FailUsage("'{}' is not the name of a variable, such as METRICS_PORT", name);
  }
  if (std::ranges::count(Split("PATH HOME RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR MASTER_PORT", " "),
                         name) > 0) {
    FailUsage("{} has a meaning already; choose a new name, such as METRICS_PORT", name);
  }
  if (std::ranges::count(names, name) == 0) names.emplace_back(name);
  if (names.size() >= kMaxReservedPorts) FailUsage("the limit is {} ports", kMaxReservedPorts - 1);
}

void DeclareMeeting(CommandLine& line, Options& options) {
  line.Section("Finding the server");
  line.Option("--rdzv", "HOST[:PORT]", "Where to meet (default: the launcher's first host)",
              [&](Text text) { options.rdzv = ParseEndpoint(text); });
  line.Flag("--no-spawn", "Never start a server", options.no_spawn);
  line.Option("--port-range", "A-B", "Open and reserve ports in this range only",
              [&](Text text) { options.port_range = ParsePortRange(text); });
  line.Option("--timeout", "T", "The longest wait without a new member (default 10m)",
              [&](Text text) { options.timeout = ParseAtLeast(text, 1ms); });
  line.Option("--heartbeat", "T", "A host that misses five is silent (default 3s)",
              [&](Text text) { options.heartbeat = ParseAtLeast(text, 10ms); });

  line.Section("The world");
  line.Option("--launcher", Join(LauncherNames(), "|"), "Override detection", [&](Text text) {
    options.launcher = LauncherNames()[ParseChoice(text, LauncherNames())];
  });
  line.Option("--world-id", "ID", "Names this launch; all members give the same",
              [&](Text text) { options.world_id = ParseName(text, kMaxWorldIdBytes); });
  line.Option("--world-size", "N", "The number of ranks",
              [&](Text text) { options.world_size = ParseCount(text, 1, kMaxWorldSize); });
  line.Option("--rank", "R", "This member's rank, or with --nproc-per-node its node rank",
              [&](Text text) { options.rank = ParseCount(text, 0, kMaxWorldSize - 1); });
  line.Option(
      "--rank-order", "launcher|host", "Keep the launcher's ranks, or number host by host",
      [&](Text text) { options.order_by_host = ParseChoice(text, {"launcher", "host"}) == 1; });
  line.Option("--hostname", "NAME", "Members with the same name count as one host",
              [&](Text text) { options.hostname = ParseName(text, kMaxHostNameBytes); });
}

void DeclareTrainer(CommandLine& line, Options& options) {
  line.Section("The trainer");
  line.Option(
      "--store", "trainer|server", "Who serves MASTER_PORT (default: rank 0's trainer)",
      [&](Text text) { options.server_store = ParseChoice(text, {"trainer", "server"}) == 1; });
  line.Option(
      "--reserve-port", "NAME", "Reserve one more port on rank 0's host, exported as NAME",
      [&](Text text) { AddReservedPort(text, options.reserve_ports); }, CommandLine::kRepeatable);
  line.Option("--iface", "NAME", "Use this interface for MASTER_ADDR, gloo and NCCL",
              [&](Text text) { options.iface = ParseName(text, 64); });
  line.Option("--gpus", "auto|node|own|keep", "Which GPUs each rank sees", [&](Text text) {
    options.gpus = static_cast<GpuMode>(ParseChoice(text, {"auto", "node", "own", "keep"}));
  });
  line.Option(
      "--compat", "slurm|torchrun|jax", "Also export what code written for that reads",
      [&](Text text) {
        Compat& compat = options.compat;
        *std::array{&compat.slurm, &compat.torchrun, &compat.jax}.at(
            ParseChoice(text, {"slurm", "torchrun", "jax"})) = true;
      },
      CommandLine::kRepeatable);
  line.TrailingCommand(options.command);
}

void DeclareSupervision(CommandLine& line, Options& options) {
  line.Section("Supervision");
  line.Flag("--supervise", "Stay as the parent; when a rank fails, end the others",
            options.supervise);
  const auto implying = [&](const char* name, const char* value, const char* help,
                            const CommandLine::Setter& set) {
    line.Option(name, value, help, [&options, set](Text text) {
      set(text);
      options.supervise = true;
    });
  };
  implying("--nproc-per-node", "N|gpu|cpu", "Run this many ranks here",
           [&](Text text) { options.nproc_per_node = ParseName(text, 64); });
  implying("--nodes", "N|MIN:MAX", "Train on this many nodes; any more are spares",
           [&](Text text) { options.nodes = ParseNodeRange(text); });
  implying("--max-restarts", "N", "Start all ranks again after a failure, up to N times",
           [&](Text text) { options.max_restarts = ParseCount(text, 0, INT32_MAX); });
  implying("--log-dir", "DIR", "Write each rank's output to DIR/WORLD/attempt-N/rank-R.log",
           [&](Text text) {
             if (text.empty()) FailUsage("the value is empty");
             options.log_dir = text;
           });
  line.Flag("--tee", "Print each line of output with its rank in front", options.tee);
  line.Option("--on-failure", "abort|continue", "Whether a failed rank ends the others",
              [&](Text text) {
                options.continue_on_failure = ParseChoice(text, {"abort", "continue"}) == 1;
                options.supervise = options.supervise || !options.continue_on_failure;
              });
  line.Option("--grace", "T", "The time between TERM and KILL (default 30s)",
              [&](Text text) { options.grace = ParseDuration(text); });
}

}  // namespace

std::optional<Options> ParseOptions(const std::vector<std::string>& arguments,
                                    const Environment& environment) {
  Options options;
  bool verbose = false;
  CommandLine line(About());
  DeclareMeeting(line, options);
  DeclareTrainer(line, options);
  DeclareSupervision(line, options);
  line.Section("Token and log");
  line.TokenFlags(options.token);
  line.LogFlags(options.log);
  line.Flag("-v,--verbose", "Say what happens, and print the final command", verbose);
  line.Flag("--dry-run", "Print what was detected and what would be done, and exit",
            options.dry_run);
  if (!line.Parse(arguments, environment)) return std::nullopt;

  if (verbose && options.log.level != Level::kDebug) options.log.level = Level::kInfo;
  options.supervise = options.supervise || options.tee;
  if (options.command.empty() && !options.dry_run) {
    FailUsage("no command to run; write it after --, as in: sdrv-client -- python train.py");
  }
  if (options.world_size && options.nodes) {
    const bool size_is_flag = line.Given("--world-size");
    if (size_is_flag == line.Given("--nodes")) {
      FailUsage("give either --world-size (SDRV_WORLD_SIZE) or --nodes (SDRV_NODES)");
    }
    size_is_flag ? options.nodes.reset() : options.world_size.reset();
  }
  return options;
}

}  // namespace sdrv::client
