#include <algorithm>

#include "client/frameworks/node_launcher.h"
#include "client/host/devices.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/file.h"

namespace sdrv::client {
namespace {

std::string DefaultConfigPath(const Environment& environment) {
  std::string home = environment.Get("HF_HOME");
  if (home.empty()) {
    home = (environment.Has("XDG_CACHE_HOME") ? environment.Get("XDG_CACHE_HOME")
                                              : environment.Get("HOME") + "/.cache") +
           "/huggingface";
  }
  return home + "/accelerate/default_config.yaml";
}

/// A plain setting of a YAML or JSON configuration; empty if it has none.
std::string Setting(std::string_view config, std::string_view name) {
  const auto words = Split(config, " \t\r\n:,'\"{}");
  const auto found = std::ranges::find(words, name);
  return found == words.end() || found + 1 == words.end() ? "" : std::string(*(found + 1));
}

void CompleteAccelerate(LauncherFlags& flags, const NodePlace& place,
                        const Environment& environment) {
  flags.Require("num_machines", place.node_count);
  flags.Require("machine_rank", place.node_rank);
  flags.Default("main_process_ip", place.master_addr);
  flags.Default("main_process_port", std::to_string(place.master_port));

  // accelerate counts processes over all machines; a configuration tells how many each one runs.
  std::string config;
  for (const std::string& line :
       NonBlankLines(ReadFile(flags.Given("config_file").value_or(DefaultConfigPath(environment)))
                         .value_or(""))) {
    config += line.substr(0, line.find('#')) + "\n";
  }
  const auto count = [&](std::string_view name) {
    return ToNumber<std::uint32_t>(Setting(config, name)).value_or(0);
  };
  std::uint32_t per_node = count("num_processes") / std::max(count("num_machines"), 1U);
  if (per_node == 0) per_node = HasAccelerator() ? std::max(place.gpus, 1U) : 1;
  const auto given = ToNumber<std::uint32_t>(flags.Given("num_processes").value_or(""));
  if (given && (*given == 0 || *given % place.node_count != 0)) {
    FailUsage(
        "--num_processes {} contradicts the world: it counts all {} nodes' processes; leave it out",
        *given, place.node_count);
  }
  flags.Default("num_processes", std::to_string(per_node * place.node_count));

  // Without --cpu each machine would train alone.
  const std::string type = Setting(config, "distributed_type");
  const bool chose_a_mode =
      (!type.empty() && type != "NO" && type != "MULTI_CPU") ||
      std::ranges::any_of(
          Split("multi_gpu tpu use_deepspeed use_fsdp use_megatron_lm", " "),
          [&](std::string_view name) { return flags.Given(std::string(name)).has_value(); });
  if (!chose_a_mode && !HasAccelerator()) flags.Default("cpu");
}

}  // namespace

const NodeLauncher& AccelerateLaunch() {
  static const NodeLauncher kLauncher{
      .name = "accelerate launch",
      .spellings = {"accelerate launch", "accelerate-launch", "accelerate.commands.launch",
                    "accelerate.commands.accelerate_cli launch"},
      .switches =
          "q quiet cpu multi_gpu tpu enable_cpu_affinity dynamo_use_fullgraph dynamo_use_dynamic "
          "dynamo_use_regional_compilation use_deepspeed use_fsdp use_parallelism_config "
          "use_megatron_lm same_network m module no_python tpu_cluster no_tpu_cluster "
          "tpu_use_sudo downcast_bf16 fp8_use_autocast_during_eval debug",
      .complete = CompleteAccelerate};
  return kLauncher;
}

}  // namespace sdrv::client
