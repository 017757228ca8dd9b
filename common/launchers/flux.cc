#include "common/base/host_list.h"
#include "common/launchers/launcher.h"
#include "common/os/address.h"
#include "common/os/forked_call.h"
#include "common/os/process.h"

namespace sdrv {
namespace {

constexpr Duration kFluxPatience = 30s;

std::optional<Job> FindFluxJob(LauncherVariables& variables) {
  const std::string id =
      variables.Text(variables.Has("FLUX_ENCLOSING_ID") ? "FLUX_ENCLOSING_ID" : "FLUX_JOB_ID");
  if (id.empty()) return std::nullopt;
  return Job{id, "flux/" + id};
}

std::vector<std::string> AskHosts(LauncherVariables& variables) {
  ForkedCall call([&] {
    Pipe output = Pipe::Open();
    if (Fork() == 0) {
      dup2(output.write_end.get(), STDOUT_FILENO);
      Exec({"flux", "hostlist", "-e", "local"}, variables.environment());
      _exit(1);
    }
    output.write_end.Close();
    return ReadAll(output.read_end.get(), kMaxHosts * kMaxHostNameBytes).value_or("");
  });
  return ParseHostList(call.Await(kFluxPatience).value_or(""));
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
