#include "common/base/host_list.h"
#include "common/launchers/launcher.h"
#include "common/os/address.h"

namespace sdrv {
namespace {

std::optional<Job> FindFluxJob(LauncherVariables& variables) {
  const std::string id =
      variables.Text(variables.Has("FLUX_ENCLOSING_ID") ? "FLUX_ENCLOSING_ID" : "FLUX_JOB_ID");
  if (id.empty()) return std::nullopt;
  return Job{id, "flux/" + id};
}

std::vector<std::string> AskHosts(LauncherVariables& variables) {
  return ParseHostList(AskLauncher({"flux", "hostlist", "-e", "local"}, variables.environment()));
}

std::optional<Launch> DetectFlux(LauncherVariables& variables) {
  if (!variables.Has("FLUX_TASK_RANK")) return std::nullopt;
  Launch launch{.id = variables.Text("FLUX_JOB_ID"),
                .index = variables.Number("FLUX_TASK_RANK"),
                .size = variables.Number("FLUX_JOB_SIZE")};
  if (variables.Number("FLUX_JOB_NNODES") == 1U) launch.hosts.names = {OwnHostName()};
  return launch;
}

}  // namespace

extern const Launcher kFlux{
    .name = "flux", .detect = DetectFlux, .find_job = FindFluxJob, .ask_hosts = AskHosts};

}  // namespace sdrv
