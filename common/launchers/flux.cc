#include "common/address.h"
#include "common/errand.h"
#include "common/host_list.h"
#include "common/launchers/launcher.h"
#include "common/process.h"

namespace sdrv {
namespace {

constexpr Duration kFluxPatience = 30s;

std::optional<Job> FindJob(Clues& clues) {
  const std::string id =
      clues.Text(clues.Has("FLUX_ENCLOSING_ID") ? "FLUX_ENCLOSING_ID" : "FLUX_JOB_ID");
  if (id.empty()) return std::nullopt;
  return Job{id, "flux/" + id};
}

std::vector<std::string> AskHosts(Clues& clues) {
  Errand errand([&] {
    Pipe output = Pipe::Open();
    if (Fork() == 0) {
      dup2(output.write_end.get(), STDOUT_FILENO);
      Exec({"flux", "hostlist", "-e", "local"}, clues.environment());
      _exit(1);
    }
    output.write_end.Close();
    return ReadAll(output.read_end.get(), kMaxHosts * kMaxHostNameBytes).value_or("");
  });
  return ParseHostList(errand.Await(kFluxPatience).value_or(""));
}

std::optional<Launch> Detect(Clues& clues) {
  if (!clues.Has("FLUX_TASK_RANK")) return std::nullopt;
  Launch launch{.id = clues.Text("FLUX_JOB_ID"),
                .index = clues.Number("FLUX_TASK_RANK"),
                .size = clues.Number("FLUX_JOB_SIZE")};
  if (clues.Number("FLUX_JOB_NNODES") == 1U) launch.hosts.names = {OwnHostName()};
  return launch;
}

}  // namespace

extern const Launcher kFlux{
    .name = "flux", .detect = Detect, .find_job = FindJob, .ask_hosts = AskHosts};

}  // namespace sdrv
