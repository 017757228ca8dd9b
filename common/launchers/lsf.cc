#include "common/base/error.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/launchers/launcher.h"

namespace sdrv {
namespace {

std::optional<Job> FindLsfJob(LauncherVariables& variables) {
  std::string id = variables.Text("LSB_JOBID");
  if (id.empty()) return std::nullopt;
  // The elements of an array share the job id.
  if (variables.Number("LSB_JOBINDEX").value_or(0) != 0) {
    id += "[" + variables.Text("LSB_JOBINDEX") + "]";
  }
  return Job{id, "lsf/" + id};
}

HostSlots LsfHosts(LauncherVariables& variables) {
  const bool paired = variables.Has("LSB_MCPU_HOSTS");
  const std::string_view name = paired ? "LSB_MCPU_HOSTS" : "LSB_HOSTS";
  const std::string list = variables.Text(name);
  if (list.empty()) {
    return variables.HostFile(variables.Has("LSB_DJOB_RANKFILE") ? "LSB_DJOB_RANKFILE"
                                                                 : "LSB_DJOB_HOSTFILE");
  }
  return Naming(name, [&] {
    const auto words = Split(list, kWhitespace);
    if (paired && words.size() % 2 != 0) FailUsage("'{}' has no slot count", words.back());
    std::vector<std::pair<std::string, std::uint32_t>> entries;
    for (std::size_t i = 0; i < words.size(); i += paired ? 2 : 1) {
      entries.emplace_back(words[i], paired ? ParseCount(words[i + 1], 0, kMaxWorldSize) : 1);
    }
    return LauncherVariables::Tally(entries);
  });
}

std::optional<Launch> DetectJsrun(LauncherVariables& variables) {
  if (!variables.Has("JSM_NAMESPACE_RANK")) return std::nullopt;
  Launch launch{.id = FindLsfJob(variables).value_or(Job{}).id,
                .index = variables.Number("JSM_NAMESPACE_RANK"),
                .size = variables.Number("JSM_NAMESPACE_SIZE")};
  if (variables.Has("PMIX_NAMESPACE")) launch.id += "." + variables.Text("PMIX_NAMESPACE");
  // A first host with one slot, before hosts with many, is a launch node and runs no task.
  const HostSlots hosts = LsfHosts(variables);
  const bool launch_node = hosts.slots.size() > 1 && hosts.slots[0] == 1 && hosts.slots[1] > 1;
  launch.hosts.names.assign(hosts.names.begin() + (launch_node ? 1 : 0), hosts.names.end());
  return launch;
}

std::optional<Launch> DetectBlaunch(LauncherVariables& variables) {
  const auto job = FindLsfJob(variables);
  if (!job) return std::nullopt;
  Launch launch{.id = job->id,
                .size = variables.Number("LSB_DJOB_NUMPROC"),
                .size_counts_slots = true,
                .hosts = LsfHosts(variables)};
  if (!launch.size && !launch.hosts.names.empty()) launch.size = launch.hosts.Total();
  const std::uint32_t task = variables.Number("LSF_PM_TASKID").value_or(0);
  if (task >= 1 && task <= launch.size.value_or(task)) launch.index = task - 1;
  return launch;
}

}  // namespace

extern const Launcher kJsrun{.name = "lsf", .detect = DetectJsrun};
extern const Launcher kLsf{
    .name = "lsf", .detect = DetectBlaunch, .find_job = FindLsfJob, .job_hosts = LsfHosts};

}  // namespace sdrv
