#include "common/base/host_list.h"
#include "common/launchers/launcher.h"
#include "common/os/address.h"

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

/// For a task of qrsh -inherit, the host of the job script. Otherwise it is empty.
std::string HostOfQrsh(LauncherVariables& variables) {
  if (variables.environment().Get("JOB_NAME") != "petask") return "";
  const std::string port = variables.Text("QRSH_PORT");
  return port.empty() ? variables.Text("SGE_O_HOST") : port.substr(0, port.rfind(':'));
}

HostSlots GridEngineHosts(LauncherVariables& variables) {
  const std::string first_host = HostOfQrsh(variables);
  HostSlots hosts = variables.HostFile("PE_HOSTFILE");
  if (hosts.names.empty() && !first_host.empty()) hosts.names = {first_host};
  return hosts;
}

std::optional<Launch> DetectGridEngine(LauncherVariables& variables) {
  const auto job = FindGridEngineJob(variables);
  if (!job) return std::nullopt;
  const std::string first_host = HostOfQrsh(variables);
  Launch launch{.id = job->id,
                .size = variables.Number("NSLOTS"),
                .size_counts_slots = true,
                .hosts = variables.HostFile("PE_HOSTFILE"),
                .host_count = variables.Number("NHOSTS"),
                .endpoint = first_host};
  // On its other hosts a task is told only of that host's own slots.
  const bool counts_own_host =
      !first_host.empty() && launch.host_count <= 1U && !SameHost(first_host, OwnHostName());
  if (!launch.hosts.names.empty() && (!launch.size || counts_own_host)) {
    launch.size = launch.hosts.Total();
  } else if (counts_own_host) {
    launch.size_is_known_elsewhere = true;
  }
  return launch;
}

}  // namespace

extern const Launcher kGridEngine{.name = "sge",
                                  .detect = DetectGridEngine,
                                  .find_job = FindGridEngineJob,
                                  .job_hosts = GridEngineHosts};

}  // namespace sdrv
