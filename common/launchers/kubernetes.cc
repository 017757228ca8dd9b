#include "common/base/error.h"
#include "common/base/text.h"
#include "common/launchers/launcher.h"
#include "common/os/address.h"
#include "common/os/endpoint.h"

// Pods have a log each, and one that ends may be replaced.
namespace sdrv {
namespace {

/// "a-b" for "a-b-7"; empty if the name does not end in a number.
std::string_view WithoutIndex(std::string_view name) {
  const std::size_t dash = name.rfind('-');
  const bool indexed =
      dash != std::string_view::npos && ToNumber<std::uint32_t>(name.substr(dash + 1));
  return indexed ? name.substr(0, dash) : "";
}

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

// A pod is "<set>-<group>-<job index>-<pod index>.<subdomain>", and the subdomain is by default the
// set's name. The server's Job keeps its ranks, and the other pods follow in the order of their
// names.
void JoinJobSet(const std::string& server_host, Launch& launch) {
  const auto labels = Split(server_host, ".");
  if (labels.empty() || !OwnHostName().starts_with(launch.id + "-")) return;
  const std::string_view servers_job = WithoutIndex(labels[0]);
  const std::string_view servers_group = WithoutIndex(servers_job);
  const std::string_view own_group = WithoutIndex(launch.id);
  if (servers_job == launch.id || servers_group.empty() || own_group.empty()) return;
  const auto is_in_set = [&](std::string_view group) {
    return labels.size() > 1 && group.starts_with(fmt::format("{}-", labels[1]));
  };
  if (servers_group == own_group || (is_in_set(servers_group) && is_in_set(own_group))) {
    launch.id = servers_job;
    launch.index.reset();
  }
}

extern const Launcher kKubeflow{.name = "kubernetes", .detect = DetectKubeflow};
extern const Launcher kKubernetes{.name = "kubernetes", .detect = DetectIndexedJob};

}  // namespace sdrv
