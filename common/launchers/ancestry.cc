#include <unistd.h>

#include <array>

#include "common/base/text.h"
#include "common/launchers/launcher.h"
#include "common/os/process.h"

// What started this process, as far as its cgroup and its ancestors tell.
namespace sdrv {
namespace {

/// The daemons that start tasks, and no job script, with the command that a user knows them by.
constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kTaskStarters{{
    {"mpirun", "mpirun"},
    {"orted", "mpirun"},
    {"prte", "mpirun"},
    {"mpiexec", "mpiexec"},
    {"hydra_pmi_proxy", "mpiexec"},
    {"palsd", "mpiexec"},
    {"qrsh_starter", "qrsh"},
    {"flux-shell", "flux"},
}};

/// Slurm also has the steps "batch", "extern" and "interactive", which srun did not start.
bool BeginsWithStepNumber(std::string_view text) {
  return !text.empty() && text[0] >= '0' && text[0] <= '9';
}

}  // namespace

std::string LauncherAmongAncestors() {
  for (auto process = InspectProcess(getpid()); process;) {
    const pid_t pid = process->parent;
    process = InspectProcess(pid);
    if (process && process->name == "slurmstepd") {
      const std::string title = Join(CommandOf(pid), " ");  // "slurmstepd: [JOB.STEP]"
      return BeginsWithStepNumber(title.substr(title.find('.') + 1)) ? "srun" : "";
    }
    for (const auto& [daemon, command] : kTaskStarters) {
      if (process && process->name.starts_with(daemon)) return std::string(command);
    }
  }
  // A container may hide the ancestors.
  const std::string cgroups = ReadFile("/proc/self/cgroup").value_or("");
  const std::size_t step = cgroups.find("/step_");
  return step != std::string::npos && BeginsWithStepNumber(cgroups.substr(step + 6)) ? "srun" : "";
}

}  // namespace sdrv
