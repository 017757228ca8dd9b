#include "common/error.h"
#include "common/launchers/launcher.h"
#include "common/protocol_limits.h"
#include "common/text.h"

namespace sdrv {
namespace {

std::optional<Job> FindJob(Clues& clues) {
  std::string id = clues.Text("LSB_JOBID");
  if (id.empty()) return std::nullopt;
  // The elements of an array share the job id.
  if (clues.Number("LSB_JOBINDEX").value_or(0) != 0) id += "[" + clues.Text("LSB_JOBINDEX") + "]";
  return Job{id, "lsf/" + id};
}

HostSlots AllocatedHosts(Clues& clues) {
  const bool paired = clues.Has("LSB_MCPU_HOSTS");
  const std::string_view name = paired ? "LSB_MCPU_HOSTS" : "LSB_HOSTS";
  const std::string list = clues.Text(name);
  if (list.empty()) {
    return clues.HostFile(clues.Has("LSB_DJOB_RANKFILE") ? "LSB_DJOB_RANKFILE"
                                                         : "LSB_DJOB_HOSTFILE");
  }
  return Naming(name, [&] {
    const auto words = Split(list, kWhitespace);
    if (paired && words.size() % 2 != 0) FailUsage("'{}' has no slot count", words.back());
    std::vector<std::pair<std::string, std::uint32_t>> entries;
    for (std::size_t i = 0; i < words.size(); i += paired ? 2 : 1) {
      entries.emplace_back(words[i], paired ? ParseCount(words[i + 1], 0, kMaxWorldSize) : 1);
    }
    return Clues::Tally(entries);
  });
}

std::optional<Launch> DetectJsrun(Clues& clues) {
  if (!clues.Has("JSM_NAMESPACE_RANK")) return std::nullopt;
  Launch launch{.id = FindJob(clues).value_or(Job{}).id,
                .index = clues.Number("JSM_NAMESPACE_RANK"),
                .size = clues.Number("JSM_NAMESPACE_SIZE")};
  if (clues.Has("PMIX_NAMESPACE")) launch.id += "." + clues.Text("PMIX_NAMESPACE");
  // A first host with one slot, before hosts with many, is a launch node and runs no task.
  const HostSlots hosts = AllocatedHosts(clues);
  const bool launch_node = hosts.slots.size() > 1 && hosts.slots[0] == 1 && hosts.slots[1] > 1;
  launch.hosts.names.assign(hosts.names.begin() + (launch_node ? 1 : 0), hosts.names.end());
  return launch;
}

std::optional<Launch> DetectBlaunch(Clues& clues) {
  const auto job = FindJob(clues);
  if (!job) return std::nullopt;
  Launch launch{.id = job->id,
                .size = clues.Number("LSB_DJOB_NUMPROC"),
                .size_counts_slots = true,
                .hosts = AllocatedHosts(clues)};
  if (!launch.size && !launch.hosts.names.empty()) launch.size = launch.hosts.Total();
  const std::uint32_t task = clues.Number("LSF_PM_TASKID").value_or(0);
  if (task >= 1 && task <= launch.size.value_or(task)) launch.index = task - 1;
  return launch;
}

}  // namespace

extern const Launcher kJsrun{.name = "lsf", .detect = DetectJsrun};
extern const Launcher kLsf{
    .name = "lsf", .detect = DetectBlaunch, .find_job = FindJob, .job_hosts = AllocatedHosts};

}  // namespace sdrv
