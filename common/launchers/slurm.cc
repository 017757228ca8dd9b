#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/host_list.h"
#include "common/base/text.h"
#include "common/launchers/launcher.h"
#include "common/os/process.h"

namespace sdrv {
namespace {

/// From here up, step ids stand for the batch script, salloc's interactive shell and the like.
constexpr std::uint32_t kFirstSpecialStep = 0xfffffff0;
constexpr std::uint32_t kInteractiveStep = 0xfffffffa;

/// `current`, or its older spelling if only that is set.
std::string_view Either(const LauncherVariables& variables, std::string_view current,
                        std::string_view older) {
  return variables.Has(current) ? current : older;
}

std::optional<Job> FindSlurmJob(LauncherVariables& variables) {
  const std::string id = variables.Text(Either(variables, "SLURM_JOB_ID", "SLURM_JOBID"));
  if (id.empty()) return std::nullopt;
  const std::string cluster = variables.Text("SLURM_CLUSTER_NAME");
  Job job{.id = id,
          .key = fmt::format("slurm/{}/{}/{}", cluster, id,
                             variables.Number("SLURM_RESTART_COUNT").value_or(0)),
          .cluster = cluster};
  if (variables.Has("SLURM_ARRAY_JOB_ID") && variables.Has("SLURM_ARRAY_TASK_ID")) {
    job.array_element =
        variables.Text("SLURM_ARRAY_JOB_ID") + "_" + variables.Text("SLURM_ARRAY_TASK_ID");
  }
  return job;
}

HostSlots SlurmHosts(LauncherVariables& variables) {
  HostSlots hosts{variables.HostList(Either(variables, "SLURM_JOB_NODELIST", "SLURM_NODELIST"))};
  for (int component = 1;; ++component) {
    const auto more = variables.HostList(fmt::format("SLURM_JOB_NODELIST_HET_GROUP_{}", component));
    if (more.empty()) return hosts;
    hosts.names.insert(hosts.names.end(), more.begin(), more.end());
  }
}

/// Expands "2(x3),1". Empty unless that gives a count for each host.
std::vector<std::uint32_t> TasksPerNode(std::string_view text, std::size_t host_count) {
  std::vector<std::uint32_t> counts;
  for (const std::string_view item : Split(text, ",")) {
    const auto numbers = Split(item, "(x)");
    if (numbers.empty()) return {};
    const auto tasks = ToNumber<std::uint32_t>(numbers[0]);
    const auto repeats = numbers.size() > 1 ? ToNumber<std::uint32_t>(numbers[1]) : 1U;
    if (!tasks || !repeats || counts.size() + *repeats > host_count) return {};
    counts.insert(counts.end(), *repeats, *tasks);
  }
  if (counts.size() != host_count) counts.clear();
  return counts;
}

pid_t TaskPid(const LauncherVariables& variables) {
  return ToNumber<pid_t>(variables.environment().Get("SLURM_TASK_PID")).value_or(0);
}

/// Slurm 26.05 writes the special ids as negative numbers.
std::optional<std::uint32_t> StepId(LauncherVariables& variables) {
  const std::string_view name = Either(variables, "SLURM_STEP_ID", "SLURM_STEPID");
  const auto id =
      static_cast<std::uint32_t>(ToNumber<std::int32_t>(variables.Text(name)).value_or(0));
  return id >= kFirstSpecialStep ? id : variables.Number(name);
}

/// Whether the step's variables describe a first task other than this one, or hosts outside the
/// job.
bool StepContradictsJob(const Environment& environment) {
  // srun sets each of these pairs alike, except with --preserve-env.
  const auto differ = [&](std::string_view of_step, std::string_view plain) {
    return environment.Has(of_step) && environment.Has(plain) &&
           environment.Get(of_step) != environment.Get(plain);
  };
  if (!differ("SLURM_STEP_NUM_NODES", "SLURM_NNODES") &&
      !differ("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE")) {
    return false;
  }
  LauncherVariables variables(environment);
  const auto of_step = variables.HostList("SLURM_STEP_NODELIST");
  const auto tasks = TasksPerNode(variables.Text("SLURM_STEP_TASKS_PER_NODE"), of_step.size());
  const std::uint32_t node = variables.Number("SLURM_NODEID").value_or(0);
  const std::string host = variables.Text("SLURMD_NODENAME");
  const std::size_t tasks_here = Split(variables.Text("SLURM_GTIDS"), ",").size();
  if (node < of_step.size() && !host.empty() && of_step[node] != host) return true;
  if (node < tasks.size() && tasks_here > 0 && tasks[node] != tasks_here) return true;
  const std::vector<std::string> listed = SlurmHosts(variables).names;
  const std::set<std::string_view> of_job(listed.begin(), listed.end());
  const auto is_in_job = [&](const std::string& name) { return of_job.contains(name); };
  return !of_job.empty() && !std::ranges::all_of(of_step, is_in_job);
}

/// A job that a task submitted inherits that task's step variables, so they prove nothing alone.
bool InBatchScript(const LauncherVariables& variables) {
  const Environment& environment = variables.environment();
  if (const auto task = InspectProcess(TaskPid(variables))) {
    const std::string title = Join(CommandOf(task->parent), " ");
    if (title.starts_with("slurmstepd: [")) return title.find(".batch") != std::string::npos;
  }
  // Slurm's processes are hidden from us, by hidepid or a container.
  if (environment.Get("SLURM_PROCID") != "0") return false;
  const std::string cgroups = ReadFile("/proc/self/cgroup").value_or("");
  const std::string step = fmt::format("/job_{}/step_", environment.Get("SLURM_JOB_ID"));
  if (cgroups.find(step) != std::string::npos) {
    return cgroups.find(step + "batch") != std::string::npos;
  }
  return StepContradictsJob(environment);
}

/// The steps that such a shell starts inherit SLURM_PTY_PORT, but their tasks have no terminal.
bool InTerminalShell(const LauncherVariables& variables) {
  if (!variables.Has("SLURM_PTY_PORT") || variables.environment().Get("SLURM_PROCID") != "0" ||
      TaskPid(variables) == getpid()) {
    return false;
  }
  const std::string input = DescriptorTarget(TaskPid(variables), STDIN_FILENO);
  if (!input.empty()) return input.starts_with("/dev/pts/");
  // A container hides the task, but not our own terminal.
  return isatty(STDIN_FILENO) != 0 || Fd(open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

std::optional<Launch> DetectStep(LauncherVariables& variables) {
  if (!variables.Has("SLURM_PROCID") || InBatchScript(variables) || InTerminalShell(variables)) {
    return std::nullopt;
  }
  const auto job = FindSlurmJob(variables);
  const auto step = StepId(variables);
  if (!job || !step || *step >= kFirstSpecialStep) return std::nullopt;

  Launch launch{.id = fmt::format("{}.{}", job->id, *step),
                .index = variables.Number("SLURM_PROCID"),
                .size = variables.Number(Either(variables, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")),
                .hosts = {variables.HostList("SLURM_STEP_NODELIST")},
                .host = variables.Text("SLURMD_NODENAME"),
                .gpus_on_host = variables.Number("SLURM_GPUS_ON_NODE").value_or(0),
                .launcher_address = variables.Text("SLURM_LAUNCH_NODE_IPADDR"),
                .topology = variables.Text("SLURM_TOPOLOGY_ADDR")};
  if (variables.Has("SLURM_SUBMIT_DIR")) {
    launch.log_file = fmt::format("{}/slurm-{}.out", variables.Text("SLURM_SUBMIT_DIR"), job->id);
  }
  HostSlots& hosts = launch.hosts;
  hosts.slots = TasksPerNode(variables.Text("SLURM_STEP_TASKS_PER_NODE"), hosts.names.size());
  if (const auto node = variables.Number("SLURM_NODEID"); node && *node < hosts.names.size()) {
    if (launch.host.empty()) launch.host = hosts.names[*node];
    if (!hosts.slots.empty()) launch.tasks_on_host = hosts.slots[*node];
  }
  return launch;
}

/// If srun started this very process, no MPI launcher's variables can be meant for it.
std::optional<Launch> DetectDirectTask(LauncherVariables& variables) {
  return TaskPid(variables) == getpid() ? DetectStep(variables) : std::nullopt;
}

std::optional<Launch> DetectSlurm(LauncherVariables& variables) {
  if (auto step = DetectStep(variables)) return step;
  if (!FindSlurmJob(variables)) return std::nullopt;

  // salloc's shell holds no resources, even where it runs on a node, so its steps need no
  // --overlap.
  const bool in_script = variables.Has("SLURM_PROCID") && InBatchScript(variables);
  const bool in_salloc = !variables.Has("SLURM_PROCID") || StepId(variables) == kInteractiveStep;
  const bool in_step = !in_script && !in_salloc && InTerminalShell(variables);
  const char* shell = in_step ? "the shell of srun --pty" : "a batch script";
  if (in_salloc && !in_script) shell = "the shell of salloc";
  Launch launch{
      .size =
          variables.Number(Either(variables, "SLURM_NTASKS", "SLURM_JOB_NUM_NODES")).value_or(1),
      .not_a_task = fmt::format("this is {}, not a task; put srun {}before sdrv-client", shell,
                                in_step ? "--overlap " : "")};
  if (variables.Has("SLURM_NTASKS") &&
      variables.Text("SLURM_NPROCS") != variables.Text("SLURM_NTASKS")) {
    launch.not_a_task +=
        ", and use #SBATCH --ntasks instead of exporting SLURM_NTASKS or SLURM_PROCID";
  }
  return launch;
}

/// scontrol prints "NodeName=gpu1 ... NodeAddr=10.0.0.1 NodeHostName=...".
std::string AskNodeAddress(const Environment& environment, const std::string& host) {
  constexpr std::string_view kKey = "NodeAddr=";
  const std::string node = AskLauncher({"scontrol", "show", "node", host}, environment);
  for (const std::string_view field : Split(node, kWhitespace)) {
    if (field.starts_with(kKey)) return ValidUtf8(field.substr(kKey.size()));
  }
  return "";
}

}  // namespace

std::string DetectCluster(const Environment& environment) {
  if (environment.Has("SLURM_CLUSTER_NAME")) return environment.Get("SLURM_CLUSTER_NAME");
  const std::string settings = AskLauncher({"scontrol", "show", "config"}, environment);
  for (const std::string_view line : Split(settings, "\n")) {
    const auto words = Split(line, " =");
    if (words.size() == 2 && words[0] == "ClusterName") return std::string(words[1]);
  }
  return "";
}

extern const Launcher kSlurmTask{.name = "slurm", .detect = DetectDirectTask};
extern const Launcher kSlurm{.name = "slurm",
                             .detect = DetectSlurm,
                             .find_job = FindSlurmJob,
                             .job_hosts = SlurmHosts,
                             .ask_address = AskNodeAddress};

}  // namespace sdrv
