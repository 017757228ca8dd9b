#include "client/frameworks/node_launcher.h"
#include "common/base/error.h"
#include "common/os/endpoint.h"

namespace sdrv::client {
namespace {

void CompleteTorchrun(LauncherFlags& flags, const NodePlace& place,
                      const Environment& /*environment*/) {
  if (flags.Given("standalone")) {
    if (place.node_count == 1) return;
    FailUsage("--standalone contradicts the world, which has {} nodes; leave it out",
              place.node_count);
  }
  const std::string nodes = flags.Given("nnodes").value_or("");
  const bool elastic = nodes.find(':') != std::string::npos;
  if (!elastic || place.node_count < ParseNodeRange(nodes).min ||
      place.node_count > ParseNodeRange(nodes).max) {
    flags.Require("nnodes", place.node_count);
  }
  const std::string backend = flags.Given("rdzv_backend").value_or("static");
  if (backend == "static") flags.Require("node_rank", place.node_rank);
  if (flags.Given("rdzv_endpoint")) return;
  if (backend == "static") {
    flags.Default("master_addr", place.master_addr);
    flags.Default("master_port", std::to_string(place.master_port));
  } else if (backend == "c10d") {
    flags.Default(
        "rdzv_endpoint",
        Endpoint{place.master_addr, static_cast<std::uint16_t>(place.master_port)}.Text());
    flags.Default("rdzv_conf", place.node_rank == 0 ? "is_host=1" : "is_host=0");
  }
}

}  // namespace

const NodeLauncher& Torchrun() {
  static const NodeLauncher kLauncher{
      .name = "torchrun",
      .spellings = {"torchrun", "torch.distributed.run", "torch.distributed.launch"},
      .switches = "standalone m module no_python run_path virtual_local_rank use_env",
      .complete = CompleteTorchrun};
  return kLauncher;
}

}  // namespace sdrv::client
