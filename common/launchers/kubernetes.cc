#include "common/base/error.h"
#include "common/base/text.h"
#include "common/launchers/launcher.h"
#include "common/os/address.h"
#include "common/os/endpoint.h"

// Pods have a log each, and one that ends may be replaced.
namespace sdrv {
namespace {

/// An elastic PyTorchJob gives its pods no rank, and torchrun's endpoint in place of a master.
std::optional<Launch> DetectElasticJob(LauncherVariables& variables) {
  const std::string nodes = variables.environment().Get("PET_NNODES");
  if (!variables.Has("PET_RDZV_ENDPOINT") || nodes.empty() || nodes == "1" || nodes == "1:1") {
    return std::nullopt;
  }
  const std::string endpoint = variables.Text("PET_RDZV_ENDPOINT");
  Launch launch{.id = variables.Has("PET_RDZV_ID") ? variables.Text("PET_RDZV_ID") : endpoint,
                .managed = false,
                .nodes = variables.Text("PET_NNODES"),
                .nproc_per_node = variables.Text("PET_NPROC_PER_NODE")};
  // That of etcd is no pod of the job.
  if (!variables.Text("PET_RDZV_BACKEND").starts_with("etcd")) launch.endpoint = endpoint;
  return launch;
}

std::optional<Launch> DetectKubeflow(LauncherVariables& variables) {
  if (!variables.Has("PET_NODE_RANK") || !variables.Has("PET_MASTER_ADDR")) {
    if (auto elastic = DetectElasticJob(variables)) return elastic;
  }
  if (!variables.Has("PET_NODE_RANK")) return std::nullopt;
  Launch launch{.id = variables.Text("PET_MASTER_ADDR"),
                .index = variables.Number("PET_NODE_RANK"),
                .size = ToNumber<std::uint32_t>(variables.Text("PET_NNODES")),
                .managed = false,
                .nproc_per_node = variables.Text("PET_NPROC_PER_NODE")};
  if (!launch.size) launch.nodes = variables.Text("PET_NNODES");
  if (!launch.id.empty()) {
    const std::string port = variables.Text("PET_MASTER_PORT");
    const auto parse = [&] { return port.empty() ? std::uint16_t{0} : ParsePort(port); };
    launch.endpoint = Endpoint{launch.id, Naming("PET_MASTER_PORT", parse)}.Text();
  }
  return launch;
}

std::optional<Launch> DetectIndexedJob(LauncherVariables& variables) {
  if (!variables.Has("JOB_COMPLETION_INDEX")) return std::nullopt;
  Launch launch{.index = variables.Number("JOB_COMPLETION_INDEX"), .managed = false};
  // A pod's host name is "<job>-<index>".
  const std::string host = OwnHostName();
  const std::string suffix = "-" + variables.Text("JOB_COMPLETION_INDEX");
  if (host.ends_with(suffix)) launch.id = host.substr(0, host.size() - suffix.size());
  return launch;
}

}  // namespace

extern const Launcher kKubeflow{.name = "kubernetes", .detect = DetectKubeflow};
extern const Launcher kKubernetes{.name = "kubernetes", .detect = DetectIndexedJob};

}  // namespace sdrv
