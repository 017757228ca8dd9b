#include "common/launchers/launcher.h"

namespace sdrv {
namespace {

std::optional<Job> FindJob(Clues& clues) {
  // JOB_ID is too common a name to go by alone.
  if (!clues.Has("JOB_ID") || !(clues.Has("NSLOTS") || clues.Has("PE_HOSTFILE"))) {
    return std::nullopt;
  }
  std::string id = clues.Text("JOB_ID");
  const std::string element = clues.Text("SGE_TASK_ID");
  if (!element.empty() && element != "undefined") id += "." + element;
  return Job{id, "sge/" + id};
}

HostSlots AllocatedHosts(Clues& clues) { return clues.HostFile("PE_HOSTFILE"); }

std::optional<Launch> Detect(Clues& clues) {
  const auto job = FindJob(clues);
  if (!job) return std::nullopt;
  Launch launch{.id = job->id,
                .size = clues.Number("NSLOTS"),
                .size_counts_slots = true,
                .hosts = AllocatedHosts(clues)};
  if (!launch.size) launch.size = launch.hosts.Total();
  return launch;
}

}  // namespace

extern const Launcher kGridEngine{
    .name = "sge", .detect = Detect, .find_job = FindJob, .job_hosts = AllocatedHosts};

}  // namespace sdrv
