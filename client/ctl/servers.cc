#include "client/ctl/servers.h"

#include <algorithm>
#include <list>

#include "client/link.h"
#include "client/poll_set.h"
#include "common/errand.h"
#include "common/frame.h"
#include "common/launchers/launcher.h"
#include "common/log.h"
#include "common/state_directory.h"
#include "common/text.h"

namespace sdrv::ctl {
namespace {

constexpr std::size_t kServersAtOnce = 64;

[[noreturn]] void FailNoServer(const Endpoint& endpoint, std::string_view why) {
  throw Error(kExitNoServer, fmt::format("no server answers at {}: {}", endpoint.Text(), why));
}

/// Blocks for as long as it takes, so it runs as an Errand. All addresses are tried at once.
pb::Answer Converse(const Endpoint& endpoint, const pb::Command& command,
                    client::TokenSource& token) {
  std::list<client::Link> links;
  for (const IpAddress& address : Locate(endpoint)) {
    links.emplace_back(address, endpoint.port, pb::Hello(), token);
  }
  bool asked = false;
  while (true) {
    client::PollSet poll_set;
    for (auto link = links.begin(); link != links.end();) {
      if (const auto message = link->Receive()) return message->answer();
      if (const auto& failure = link->failure()) {
        if (failure->kind >= Rejection::kWrongToken) {
          Fail("{} is {}{}", endpoint.Text(), failure->reason,
               failure->kind == Rejection::kWrongToken ? "; give sdrv-ctl the job's SDRV_TOKEN"
                                                       : "");
        }
        if (links.size() == 1) FailNoServer(endpoint, failure->reason);
        link = links.erase(link);
        continue;
      }
      if (link->established() && !std::exchange(asked, true)) {
        pb::ClientMessage request;
        *request.mutable_command() = command;
        link->Send(request);
      }
      poll_set.Watch(link->fd(), link->events(), [link] { link->OnReady(); });
      ++link;
    }
    poll_set.Wait();
  }
}

pb::Command MakeCommand(const Options& options, pb::Command::Kind kind) {
  pb::Command command;
  command.set_kind(kind);
  command.set_job_id(NamedEndpoint(options) ? options.job : ChosenJob(options));
  command.set_world_id(options.world);
  return command;
}

std::vector<Reply> FindRecorded(const Options& options, const pb::Command& command) {
  const std::string& job = command.job_id();
  std::vector<pb::Record> records = LoadRecords(options, kServersFolder);
  // A server outside any job may have worlds of every job.
  std::erase_if(records, [&](const pb::Record& record) {
    return !job.empty() && !record.job_id().empty() && !BelongsToJob(record, job) &&
           !job.starts_with(record.job_id() + ".");
  });
  std::vector<Reply> found;
  std::optional<Error> refusal;
  for (Reply& reply : AskRecorded(options, records, command)) {
    const pb::ServerStatus& status = reply.answer.status();
    if (reply.error && reply.error->exit_status() != kExitNoServer) refusal = reply.error;
    const bool wants_any = options.world.empty() && (job.empty() || status.job_id() == job);
    if (!reply.error && (wants_any || !status.worlds().empty())) found.push_back(std::move(reply));
  }
  if (found.empty() && refusal) throw Error(*refusal);
  if (found.empty() && !options.world.empty()) {
    throw Error(kExitNoServer, "no running server has world " + options.world);
  }
  if (found.empty() && job.find('_') != std::string::npos) {
    throw Error(kExitNoServer, fmt::format("job {} has no running server; an element of an array "
                                           "goes by its own id, as in sdrv-ctl list",
                                           job));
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
  return found;
}

}  // namespace

std::vector<IpAddress> Locate(const Endpoint& endpoint) {
  try {
    return Resolve(endpoint.host);
  } catch (const Error& error) {
    if (endpoint.host != OwnHostName()) FailNoServer(endpoint, error.what());
    return {IpAddress::Loopback()};
  }
}

std::vector<pb::Record> LoadRecords(const Options& options, std::string_view folder) {
  const std::string path = fmt::format("{}/{}", StateDirectory(options.environment), folder);
  Errand errand([&] {
    const Records records = ReadRecords(path);
    if (!records.problems.empty()) {
      Logf(Level::kWarning, "skipped {}, such as {}",
           Counted(records.problems.size(), "unreadable record"), records.problems[0]);
    }
    std::string frames;
    for (const pb::Record& record : records.found) {
      frames += EncodeFrame(record.SerializeAsString());
    }
    return frames;
  });
  const auto frames = errand.Await(options.patience());
  if (!frames) Fail("{} does not answer; name the server with --rdzv", path);
  std::vector<pb::Record> records;
  for (std::string_view rest = *frames; !rest.empty();) {
    const auto frame = std::get<Frame>(DecodeFrame(rest, rest.size()));
    SDRV_CHECK(records.emplace_back().ParseFromString(std::string(frame.payload)));
    rest.remove_prefix(frame.consumed_bytes);
  }
  return records;
}

std::string ChosenJob(const Options& options) {
  Clues clues(options.environment);
  return options.job.empty() ? DetectJob(clues).id : options.job;
}

bool BelongsToJob(const pb::Record& record, const std::string& job) {
  return record.job_id() == job || (record.has_world() && record.world().id() == job);
}

std::optional<Endpoint> NamedEndpoint(const Options& options) {
  std::optional<Endpoint> endpoint = options.rdzv;
  const Environment& environment = options.environment;
  Clues clues(environment);
  if (!endpoint && options.job.empty() && environment.Has("SDRV_RDZV") &&
      !InheritedEndpointIsStale(environment, DetectJob(clues))) {
    endpoint = Naming("SDRV_RDZV", [&] { return ParseEndpoint(environment.Get("SDRV_RDZV")); });
    if (endpoint->port == 0) return std::nullopt;
  }
  if (endpoint && endpoint->port == 0) {
    FailUsage("--rdzv {} needs a port; sdrv-ctl list shows them", endpoint->host);
  }
  return endpoint;
}

std::vector<Reply> AskAll(const Options& options, const std::vector<Endpoint>& endpoints,
                          const pb::Command& command) {
  // Static, since a token file may be a pipe that can be read only once.
  static client::TokenSource token(options.token, options.environment);
  std::vector<Reply> replies;
  while (replies.size() < endpoints.size()) {
    std::list<Errand> errands;
    for (std::size_t i = replies.size(); i < endpoints.size() && errands.size() < kServersAtOnce;
         ++i) {
      errands.emplace_back(
          [&] { return Converse(endpoints[i], command, token).SerializeAsString(); });
    }
    const TimePoint deadline = Clock::now() + options.patience();
    for (Errand& errand : errands) {
      Reply& reply = replies.emplace_back(Reply{endpoints[replies.size()]});
      try {
        const auto bytes = errand.Await(Elapsed(Clock::now(), deadline));
        if (!bytes || !reply.answer.ParseFromString(*bytes)) {
          FailNoServer(reply.endpoint, "it was silent for " + FormatDuration(options.patience()));
        }
        if (!reply.answer.error().empty()) Fail("{}", reply.answer.error());
      } catch (const Error& error) {
        reply.error = error;
      }
    }
  }
  return replies;
}

pb::Answer Ask(const Options& options, const Endpoint& endpoint, pb::Command::Kind kind) {
  Reply reply = AskAll(options, {endpoint}, MakeCommand(options, kind)).front();
  if (reply.error) throw Error(*reply.error);
  return std::move(reply.answer);
}

std::vector<Reply> AskRecorded(const Options& options, const std::vector<pb::Record>& records,
                               const pb::Command& command) {
  std::vector<Endpoint> endpoints;
  for (const pb::Record& record : records) {
    try {
      endpoints.push_back(ParseEndpoint(record.endpoint()));
    } catch (const Error&) {
      endpoints.emplace_back();  // Which will not answer.
    }
  }
  std::vector<Reply> replies = AskAll(options, endpoints, command);
  for (std::size_t i = 0; i < replies.size(); ++i) {
    if (!replies[i].error && replies[i].answer.status().started_ms() != records[i].started_ms()) {
      replies[i].error = Error(kExitNoServer, "another server has its port now");
    }
  }
  return replies;
}

std::vector<Reply> FindServers(const Options& options, bool with_hosts) {
  pb::Command command = MakeCommand(options, pb::Command::STATUS);
  command.set_with_hosts(with_hosts);
  const auto endpoint = NamedEndpoint(options);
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
      !options.world.empty() || (!options.job.empty() && options.job != status.job_id());
  if (is_filtered && status.worlds().empty()) {
    Fail("{} has no such world; sdrv-ctl status lists them", endpoint->Text());
  }
  return replies;
}

}  // namespace sdrv::ctl
