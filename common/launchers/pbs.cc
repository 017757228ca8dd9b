#include <algorithm>

#include "common/base/text.h"
#include "common/launchers/launcher.h"

// PBS Pro, Torque, and HPE's PALS mpiexec.
namespace sdrv {
namespace {

std::optional<Job> FindPbsJob(LauncherVariables& variables) {
  const std::string id = variables.Text("PBS_JOBID");
  if (id.empty()) return std::nullopt;
  return Job{id.substr(0, id.find('.')), "pbs/" + id};
}

HostSlots PbsHosts(LauncherVariables& variables) { return variables.HostFile("PBS_NODEFILE"); }

bool IsSisterHost(const Environment& environment) {
  return ToNumber<std::uint32_t>(environment.Get("PBS_NODENUM")) > 0U;
}

/// For the hosts without the node file. qstat prints "exec_host = n1/0-3+n2/0-3".
std::vector<std::string> AskFirstPbsHost(LauncherVariables& variables) {
  if (!variables.Has("PBS_NUM_NODES") && !IsSisterHost(variables.environment())) return {};
  const std::string job =
      AskLauncher({"qstat", "-f", variables.Text("PBS_JOBID")}, variables.environment());
  const auto words = Split(job, " \t\n=/");
  const auto key = std::ranges::find(words, "exec_host");
  if (key == words.end() || key + 1 == words.end()) return {};
  return {ValidUtf8(*(key + 1))};
}

/// srun --mpi=cray_shasta sets PALS's variables, with JOB.STEP where PALS itself has a UUID.
bool IsSrunsOwnPals(const Environment& environment) {
  const std::string id = environment.Get("PALS_APID");
  return environment.Has("SLURM_PROCID") && Split(id, ".").size() == 2 &&
         id.find_first_not_of("0123456789.") == std::string::npos;
}

std::optional<Launch> DetectPals(LauncherVariables& variables) {
  if (!variables.Has("PALS_RANKID") || IsSrunsOwnPals(variables.environment())) return std::nullopt;
  Launch launch{.id = variables.Has("PALS_APID") ? variables.Text("PALS_APID")
                                                 : FindPbsJob(variables).value_or(Job{}).id,
                .index = variables.Number("PALS_RANKID"),
                .size = variables.Number("PMI_SIZE"),
                .hosts = {PbsHosts(variables).names},
                .tasks_on_host = variables.Number("PALS_LOCAL_SIZE")};
  if (!launch.size && launch.tasks_on_host && !launch.hosts.names.empty()) {
    launch.hosts.slots.assign(launch.hosts.names.size(), *launch.tasks_on_host);
    launch.size = launch.hosts.Total();
  }
  return launch;
}

std::optional<Launch> DetectPbsdsh(LauncherVariables& variables) {
  const auto job = FindPbsJob(variables);
  if (!job) return std::nullopt;
  // Only Torque has these three. PBS Pro's PBS_TASKNUM and PBS_NODENUM are no ranks.
  Launch launch{.id = job->id,
                .index = variables.Number("PBS_VNODENUM"),
                .size = variables.Number("PBS_NP"),
                .size_counts_slots = true,
                .hosts = PbsHosts(variables),
                .host_count = variables.Number("PBS_NUM_NODES")};
  if (!launch.size && !launch.hosts.names.empty()) launch.size = launch.hosts.Total();
  launch.size_is_known_elsewhere =
      !launch.size && !launch.index && IsSisterHost(variables.environment());
  return launch;
}

}  // namespace

extern const Launcher kPals{.name = "pbs", .detect = DetectPals};
extern const Launcher kPbs{.name = "pbs",
                           .detect = DetectPbsdsh,
                           .find_job = FindPbsJob,
                           .job_hosts = PbsHosts,
                           .ask_hosts = AskFirstPbsHost};

}  // namespace sdrv
