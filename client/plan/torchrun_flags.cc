#include "client/plan/torchrun_flags.h"

#include <fmt/format.h>

#include <array>

namespace sdrv::client {
namespace {

struct TorchrunFlag {
  std::string_view name;
  std::string_view advice;
};

constexpr std::string_view kNeedless = "leave it out, since sdrv needs no such setting";
constexpr std::string_view kAsModule = "write the whole command, as in -- python -m MODULE";
constexpr std::string_view kAsScript = "write the whole command, as in -- python train.py";

constexpr auto kTorchrunFlags = std::to_array<TorchrunFlag>({
    {"--nnodes", "give --nodes, or leave it out under a launcher such as srun"},
    {"--nproc-per-node", "write it out as --nproc-per-node"},
    {"--node-rank", "give --rank, or leave it out under a launcher such as srun"},
    {"--master-addr", "give --rdzv, or leave it out under a launcher such as srun"},
    {"--master-port", "leave it out, since sdrv reserves a free port; --port-range limits which"},
    {"--rdzv-endpoint", "give --rdzv, or leave it out under a launcher such as srun"},
    {"--rdzv-id", "give --world-id, or leave it out under a launcher such as srun"},
    {"--rdzv-backend", kNeedless},
    {"--rdzv-conf", "leave it out; to wait longer for other nodes, give --timeout"},
    {"--standalone", "leave it out, since --nproc-per-node alone trains on this machine"},
    {"--local-addr", "give --iface to choose the network"},
    {"--local-ranks-filter", "give --tee-ranks, which counts the ranks of the whole world"},
    {"--redirects", "give --log-dir"},
    {"-r", "give --log-dir"},
    {"-t", "give --tee"},
    {"--logs-specs", "give --log-dir or --tee"},
    {"--module", kAsModule},
    {"-m", kAsModule},
    {"--no-python", kAsScript},
    {"--run-path", kAsScript},
    {"--monitor-interval", kNeedless},
    {"--start-method", kNeedless},
    {"--shutdown-timeout", "give --grace"},
    {"--signals-to-handle", "leave it out, since sdrv passes on all of a job's signals"},
    {"--virtual-local-rank", "give --gpus own"},
});

}  // namespace

std::string AdviceOnTorchrunFlag(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  for (const auto& [flag, advice] : kTorchrunFlags) {
    // torchrun also takes the beginning of a flag, such as --nnode or --nproc.
    if (flag == name || (name.size() >= 7 && flag.starts_with(name))) {
      return fmt::format("{} is torchrun's flag; {}", name, advice);
    }
  }
  return "";
}

}  // namespace sdrv::client
