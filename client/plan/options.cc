#include "client/plan/options.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "client/plan/role_flags.h"
#include "client/plan/torchrun_flags.h"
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
          "Waits until every task of a job has joined, then runs CMD with RANK, WORLD_SIZE, "
          "MASTER_ADDR and torchrun's other variables set. Each sdrv-client is a member, and all "
          "the members of one launch form a world. In CMD, {sdrv.NAME} is replaced by the value of "
          "the exported variable NAME. Every flag can also be set by a variable: --world-size is "
          "SDRV_WORLD_SIZE. A time T is written like 90s, 5m or 1h30m.",
      .examples = {{"srun sdrv-client -- python train.py", "Under Slurm, one task for each rank"},
                   {"srun sdrv-client --store server --max-restarts 3 -- python train.py",
                    "A large job that restarts after a failure, up to three times"},
                   {"sdrv-client --nproc-per-node gpu -- python train.py",
                    "On a workstation, one rank for each GPU"},
                   {"sdrv-client --rdzv node1 --world-id run7 --world-size 8 -- python train.py",
                    "Without a launcher: run this eight times, on any hosts"}},
      .appendix = {
          {"Exported variables",
           {{"RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE",
             "As under torchrun, whose other variables are set too"},
            {"MASTER_ADDR, MASTER_PORT", "The address and port of PyTorch's store"},
            {"NODE_RANK, NNODES", "This host's number, and the number of hosts"},
            {"SDRV_DEVICE", "The index of this rank's GPU among those that it sees"}}},
          {"Exit status",
           {{"CMD's", "The world started. A supervisor exits with the status of the rank to blame"},
            {"1",
             "The world did not start: it timed out or was aborted, or the server refused this "
             "member"},
            {"2", "The command line is wrong"},
            {"124", "The ranks made no progress for --stall-timeout"},
            {"126, 127", "CMD cannot be run, on this member or on another"}}}}};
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

std::string ParseModuleName(Text text) {
  std::string name = ParseName(text, 200);
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c > 0x7f;
  };
  if (!std::ranges::all_of(name, allowed) || ("." + name + ".").find("..") != std::string::npos) {
    FailUsage("'{}' is not a module as Python imports it, such as torch._dynamo", name);
  }
  return name;
}

void DeclareMeeting(CommandLine& line, Options& options) {
  line.Section("Finding the server");
  line.Option(
      "--rdzv", "HOST[:PORT]",
      "The host on which the members meet and the server runs (default: the launcher's first host)",
      [&](Text text) { options.rdzv = ParseEndpoint(text); });
  line.Flag("--no-spawn", "Never start a server; only join one that somebody else starts",
            options.no_spawn);
  line.Option("--port-range", "A-B", "Open and reserve ports in this range only",
              [&](Text text) { options.port_range = ParsePortRange(text); });
  line.Option("--timeout", "T", "Give up when no new member has joined for this long (default 10m)",
              [&](Text text) { options.timeout = ParseAtLeast(text, 1ms); });
  line.Option("--heartbeat", "T",
              "Time between heartbeats. A host that misses five in a row is reported as silent "
              "(default 3s)",
              [&](Text text) { options.heartbeat = ParseAtLeast(text, 10ms); });

  line.Section("The world");
  line.Option(
      "--launcher", Join(LauncherNames(), "|"),
      "Read this launcher's variables instead of detecting one; none ignores all launchers",
      [&](Text text) { options.launcher = LauncherNames()[ParseChoice(text, LauncherNames())]; });
  line.Option("--world-id", "ID",
              "The name of this launch. All its members must give the same name",
              [&](Text text) { options.world_id = ParseName(text, kMaxWorldIdBytes); });
  line.Option("--world-size", "N", "The number of ranks in the world",
              [&](Text text) { options.world_size = ParseCount(text, 1, kMaxWorldSize); });
  line.Option("--rank", "R", "This member's rank, or its node rank if --nproc-per-node is given",
              [&](Text text) { options.rank = ParseCount(text, 0, kMaxWorldSize - 1); });
  line.Option(
      "--rank-order", "launcher|host",
      "Keep the launcher's ranks (default), or renumber them so that each host has consecutive "
      "ranks",
      [&](Text text) { options.order_by_host = ParseChoice(text, {"launcher", "host"}) == 1; });
  line.Option("--hostname", "NAME",
              "The host name to report. Members with the same name count as one host",
              [&](Text text) { options.hostname = ParseName(text, kMaxHostNameBytes); });
}

void DeclareTrainer(CommandLine& line, Options& options) {
  line.Section("The trainer");
  line.Option(
      "--store", "trainer|server",
      "Who serves PyTorch's store on MASTER_PORT: rank 0's trainer (default) or sdrv-server",
      [&](Text text) { options.server_store = ParseChoice(text, {"trainer", "server"}) == 1; });
  line.Option(
      "--reserve-port", "NAME",
      "Reserve one more port on rank 0's host, and export its number to all ranks as NAME",
      [&](Text text) { AddReservedPort(text, options.reserve_ports); }, CommandLine::kRepeatable);
  line.Option("--iface", "LIST",
              "The network for finding the server, MASTER_ADDR, gloo and NCCL: the first of these "
              "interfaces or subnets that the host has, such as ib0,eth0 or 10.2.0.0/16",
              [&](Text text) { options.iface.emplace(ParseName(text, 1024)); });
  line.Option("--gpus", "auto|node|own|keep",
              "Show each rank the GPUs of all ranks on its host (node), only its own (own), or "
              "what the launcher gave it (keep). The default, auto, chooses between node and keep",
              [&](Text text) {
                options.gpus =
                    static_cast<GpuMode>(ParseChoice(text, {"auto", "node", "own", "keep"}));
              });
  line.Option(
      "--compat", "slurm|torchrun|jax",
      "Also export the variables that code written for Slurm, torchrun or JAX expects",
      [&](Text text) {
        Compat& compat = options.compat;
        *std::array{&compat.slurm, &compat.torchrun, &compat.jax}.at(
            ParseChoice(text, {"slurm", "torchrun", "jax"})) = true;
      },
      CommandLine::kRepeatable);
  line.Option(
      "--check", "CMD",
      "Run CMD with sh -c once on each host before each attempt. A host where it fails gets no "
      "ranks. Repeatable",
      [&](Text text) {
        if (Trim(text).empty()) FailUsage("the value is empty");
        options.checks.emplace_back(text);
      },
      CommandLine::kEachWord);
  line.Option("--check-timeout", "T", "A check that runs for longer has failed (default 1m)",
              [&](Text text) { options.check_timeout = ParseAtLeast(text, 1ms); });
  line.TrailingCommand(options.command);
}

void DeclareSupervision(CommandLine& line, Options& options) {
  line.Section("Supervision");
  line.Flag("--supervise",
            "Stay as the trainers' parent, and end all ranks when one fails. The flags in this "
            "section imply it, except --grace and --on-failure continue",
            options.supervise);
  const auto implying = [&](const char* name, const char* value, const char* help,
                            const CommandLine::Setter& set) {
    line.Option(name, value, help, [&options, set](Text text) {
      set(text);
      options.supervise = true;
    });
  };
  implying("--nproc-per-node", "N|gpu|cpu", "Run N ranks on this node, or one for each GPU or CPU",
           [&](Text text) { options.nproc_per_node = ParseName(text, 64); });
  implying("--nodes", "N|MIN:MAX",
           "Train on this many nodes. Further nodes wait as spares, to replace nodes that are lost",
           [&](Text text) { options.nodes = ParseNodeRange(text); });
  implying("--max-restarts", "N",
           "Start all ranks again after a failure, up to N times (default 0)",
           [&](Text text) { options.max_restarts = ParseCount(text, 0, INT32_MAX); });
  line.Flag("--preemptible",
            "TERM to only some nodes means that they leave: their trainers get time to save, and "
            "then spares take over or the world shrinks",
            options.preemptible);
  line.Option(
      "--preload", "MODULES",
      "For a Python command: keep the next attempt's interpreters started, with these modules "
      "imported, such as torch,torch._dynamo",
      [&](Text text) {
        options.preload.push_back(ParseModuleName(text));
        options.supervise = true;
      },
      CommandLine::kRepeatable);
  implying("--log-dir", "DIR", "Append each rank's output to DIR/WORLD/attempt-N/rank-R.log",
           [&](Text text) {
             if (text.empty()) FailUsage("the value is empty");
             options.log_dir = text;
           });
  line.Flag("--tee", "Print each line of output with its rank in front", options.tee);
  line.Option(
      "--tee-ranks", "LIST", "Like --tee, but print only these ranks, such as 0 or 0,8-15",
      [&](Text text) { options.tee_ranks.push_back(ParseRange(text, kMaxWorldSize - 1)); },
      CommandLine::kRepeatable);
  line.Option("--on-failure", "abort|continue",
              "When a rank fails, a supervisor ends the others (abort, the default) or lets them "
              "run on (continue)",
              [&](Text text) {
                options.continue_on_failure = ParseChoice(text, {"abort", "continue"}) == 1;
                options.supervise = options.supervise || !options.continue_on_failure;
              });
  line.Option("--grace", "T",
              "When ending a trainer, wait this long between TERM and KILL (default 30s)",
              [&](Text text) { options.grace = ParseDuration(text); });
}

/// 0 is off. Counters and stacks cannot tell a pause of under a second from a stall.
Duration ParseStallLimit(Text text) {
  return ParseDuration(text) == 0ms ? 0ms : ParseAtLeast(text, 1s);
}

void DeclareStalls(CommandLine& line, Options& options) {
  line.Section("Stalls");
  line.Option("--stall-report", "T",
              "Say who waits for whom once the ranks have made no progress for this long (default "
              "5m; 0 is off)",
              [&](Text text) { options.stall_report = ParseStallLimit(text); });
  line.Option("--stall-timeout", "T",
              "A stall of this length is a failure: end the attempt, and restart if that is "
              "allowed. Implies --supervise",
              [&](Text text) {
                options.stall_timeout = ParseStallLimit(text);
                options.supervise = options.supervise || options.stall_timeout > 0ms;
              });
  line.Option("--progress", "FILE",
              "The world makes progress when FILE changes on rank 0's host, and only then",
              [&](Text text) {
                if (text.empty()) FailUsage("the value is empty");
                options.progress_file = text;
              });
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
  DeclareRoles(line, options);
  DeclareStalls(line, options);
  line.Section("Token and log");
  line.TokenFlags(options.token);
  line.LogFlags(options.log);
  line.Flag("-v,--verbose", "Log what sdrv does, and the final command", verbose);
  line.Flag("--dry-run", "Print what was detected and what would be run, then exit without joining",
            options.dry_run);
  line.AdviseOnUnknown(AdviceOnTorchrunFlag);
  if (!line.Parse(arguments, environment)) return std::nullopt;

  // In torchrun's --tee 3, the number would be taken for the command.
  if (options.tee && !options.command.empty() && ToNumber<int>(options.command[0])) {
    FailUsage("--tee takes no value here; to print only some ranks, give --tee-ranks");
  }
  options.tee = options.tee || !options.tee_ranks.empty();
  if (verbose && options.log.level != Level::kDebug) options.log.level = Level::kInfo;
  options.supervise = options.supervise || options.tee || options.preemptible;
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
  CheckRoleFlags(options);
  return options;
}

}  // namespace sdrv::client
