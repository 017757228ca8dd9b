#include "client/ctl/servers.h"

#include <set>

#include "client/ctl/records.h"
#include "common/base/job_id.h"
#include "common/base/text.h"
#include "common/launchers/launcher.h"

namespace sdrv::ctl {
namespace {

std::vector<Reply> FindRecorded(const Options& options, const pb::Command& command) {
  const std::string& job = command.job_id();
  std::vector<Reply> found;
  std::optional<Error> refusal;
  for (Reply& reply : AskRecorded(options, RecordedServers(options, job), command)) {
    const pb::ServerStatus& status = reply.answer.status();
    if (reply.error && reply.error->exit_status() != kExitNoServer) refusal = reply.error;
    const bool wants_any = options.world.empty() && (job.empty() || SameId(status.job_id(), job));
    if (!reply.error && (wants_any || !status.worlds().empty())) found.push_back(std::move(reply));
  }
  if (found.empty() && refusal) throw Error(*refusal);
  if (found.empty() && !options.world.empty()) {
    throw Error(kExitNoServer, "no running server has world " + options.world);
  }
  if (found.empty()) {
    throw Error(kExitNoServer,
                job.empty() ? "you have no running server; sdrv-ctl list shows recent jobs"
                            : fmt::format("job {} has no running server; try sdrv-ctl report {}",
                                          job, ShellQuote(job)));
  }
  if (job.empty() && found.size() > 1) {
    FailUsage("you have {} running servers; give a job id or --rdzv, from sdrv-ctl list",
              found.size());
  }
  std::set<std::string> owners;
  for (const Reply& reply : found) owners.insert(reply.answer.status().job_id());
  owners.erase("");
  if (owners.size() > 1) {
    FailUsage("{} jobs have a world {}; give a job id, from sdrv-ctl list", owners.size(), job);
  }
  return found;
}

}  // namespace

std::string ChosenJob(const Options& options) {
  LauncherVariables variables(options.environment);
  return options.job.empty() ? DetectJob(variables).id : options.job;
}

std::string ChosenArray(const Options& options) {
  LauncherVariables variables(options.environment);
  return options.job == DetectJob(variables).id ? "" : options.job;
}

std::optional<Endpoint> NamedEndpoint(const Options& options) {
  std::optional<Endpoint> endpoint = options.rdzv;
  const Environment& environment = options.environment;
  LauncherVariables variables(environment);
  if (!endpoint && options.job.empty() && environment.Has("SDRV_RDZV") &&
      !InheritedEndpointIsStale(environment, DetectJob(variables))) {
    endpoint = Naming("SDRV_RDZV", [&] { return ParseEndpoint(environment.Get("SDRV_RDZV")); });
    if (endpoint->port == 0) return std::nullopt;
  }
  if (endpoint && endpoint->port == 0) {
    FailUsage("--rdzv {} needs a port; sdrv-ctl list shows them", endpoint->host);
  }
  return endpoint;
}

std::vector<Reply> FindServers(const Options& options, bool with_hosts) {
  const auto endpoint = NamedEndpoint(options);
  pb::Command command;
  command.set_job_id(endpoint ? options.job : ChosenJob(options));
  command.set_world_id(options.world);
  command.set_with_hosts(with_hosts);
  if (!endpoint) return FindRecorded(options, command);
  std::vector<Reply> replies = AskAll(options, {*endpoint}, command);
  if (const auto& error = replies.front().error) {
    // If the port in SDRV_RDZV was taken, the job's clients have started their server on another.
    if (options.rdzv || ChosenJob(options).empty()) throw Error(*error);
    command.set_job_id(ChosenJob(options));
    return FindRecorded(options, command);
  }
  const pb::ServerStatus& status = replies.front().answer.status();
  const bool is_filtered =
      !options.world.empty() || (!options.job.empty() && !SameId(options.job, status.job_id()));
  if (is_filtered && status.worlds().empty()) {
    Fail("{} has no such world; sdrv-ctl status lists them", endpoint->Text());
  }
  return replies;
}

std::vector<Reply> FindServersOfArray(const Options& options, bool with_hosts) {
  const std::string array = ChosenArray(options);
  if (array.empty() || options.rdzv || !options.world.empty()) {
    return FindServers(options, with_hosts);
  }
  std::vector<pb::Record> servers = RecordedServers(options, array);
  std::erase_if(servers,
                [&](const pb::Record& s) { return !IsElementOf(array, s.array_element()); });
  pb::Command command;
  command.set_with_hosts(with_hosts);
  std::vector<Reply> replies = AskRecorded(options, servers, command);
  std::erase_if(replies, [](const Reply& reply) { return reply.error.has_value(); });
  return replies.empty() ? FindServers(options, with_hosts) : replies;
}

}  // namespace sdrv::ctl
