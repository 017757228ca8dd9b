#include "common/launchers/launcher.h"

// PBS Pro, Torque, and HPE's PALS mpiexec.
namespace sdrv {
namespace {

std::optional<Job> FindJob(Clues& clues) {
  const std::string id = clues.Text("PBS_JOBID");
  if (id.empty()) return std::nullopt;
  return Job{id.substr(0, id.find('.')), "pbs/" + id};
}

HostSlots AllocatedHosts(Clues& clues) { return clues.HostFile("PBS_NODEFILE"); }

std::optional<Launch> DetectPals(Clues& clues) {
  if (!clues.Has("PALS_RANKID")) return std::nullopt;
  Launch launch{
      .id = clues.Has("PALS_APID") ? clues.Text("PALS_APID") : FindJob(clues).value_or(Job{}).id,
      .index = clues.Number("PALS_RANKID"),
      .size = clues.Number("PMI_SIZE"),
      .hosts = {AllocatedHosts(clues).names},
      .tasks_on_host = clues.Number("PALS_LOCAL_SIZE")};
  if (!launch.size && launch.tasks_on_host && !launch.hosts.names.empty()) {
    launch.hosts.slots.assign(launch.hosts.names.size(), *launch.tasks_on_host);
    launch.size = launch.hosts.Total();
  }
  return launch;
}

std::optional<Launch> DetectPbsdsh(Clues& clues) {
  const auto job = FindJob(clues);
  if (!job) return std::nullopt;
  // Only Torque has these two. PBS Pro's PBS_TASKNUM and PBS_NODENUM are no ranks.
  Launch launch{.id = job->id,
                .index = clues.Number("PBS_VNODENUM"),
                .size = clues.Number("PBS_NP"),
                .size_counts_slots = true,
                .hosts = AllocatedHosts(clues)};
  if (!launch.size && !launch.hosts.names.empty()) launch.size = launch.hosts.Total();
  return launch;
}

}  // namespace

extern const Launcher kPals{.name = "pbs", .detect = DetectPals};
extern const Launcher kPbs{
    .name = "pbs", .detect = DetectPbsdsh, .find_job = FindJob, .job_hosts = AllocatedHosts};

}  // namespace sdrv
