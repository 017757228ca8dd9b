#include "common/launchers/launcher.h"

namespace sdrv {
namespace {

std::optional<Job> FindGridEngineJob(LauncherVariables& variables) {
  // JOB_ID is too common a name to go by alone.
  if (!variables.Has("JOB_ID") || !(variables.Has("NSLOTS") || variables.Has("PE_HOSTFILE"))) {
    return std::nullopt;
  }
  std::string id = variables.Text("JOB_ID");
  const std::string element = variables.Text("SGE_TASK_ID");
  if (!element.empty() && element != "undefined") id += "." + element;
  return Job{id, "sge/" + id};
}

HostSlots GridEngineHosts(LauncherVariables& variables) {
  return variables.HostFile("PE_HOSTFILE");
}

std::optional<Launch> DetectGridEngine(LauncherVariables& variables) {
  const auto job = FindGridEngineJob(variables);
  if (!job) return std::nullopt;
  Launch launch{.id = job->id,
                .size = variables.Number("NSLOTS"),
                .size_counts_slots = true,
                .hosts = GridEngineHosts(variables)};
  if (!launch.size) launch.size = launch.hosts.Total();
  return launch;
}

}  // namespace

extern const Launcher kGridEngine{.name = "sge",
                                  .detect = DetectGridEngine,
                                  .find_job = FindGridEngineJob,
                                  .job_hosts = GridEngineHosts};

}  // namespace sdrv
