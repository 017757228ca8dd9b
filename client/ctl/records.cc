#include "client/ctl/records.h"

#include <cctype>

#include "common/base/text.h"
#include "common/os/forked_call.h"
#include "common/os/log.h"
#include "common/state/state_directory.h"
#include "common/wire/frame.h"

namespace sdrv::ctl {

std::vector<pb::Record> LoadRecords(const Options& options, std::string_view folder) {
  const std::string path = fmt::format("{}/{}", StateDirectory(options.environment), folder);
  ForkedCall call([&] {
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
  const auto frames = call.Await(options.patience());
  if (!frames) Fail("{} does not answer; name the server with --rdzv", path);
  std::vector<pb::Record> records;
  for (std::string_view rest = *frames; !rest.empty();) {
    const auto frame = std::get<Frame>(DecodeFrame(rest, rest.size()));
    SDRV_CHECK(records.emplace_back().ParseFromString(std::string(frame.payload)));
    rest.remove_prefix(frame.consumed_bytes);
  }
  return records;
}

std::vector<pb::Record> RecordedServers(const Options& options, const std::string& id) {
  std::vector<pb::Record> servers = LoadRecords(options, kServersFolder);
  // An id that a user chose may be in any job, and a server outside all jobs may have any world.
  if (id.empty() || std::isdigit(static_cast<unsigned char>(id[0])) == 0) return servers;
  std::erase_if(servers, [&](const pb::Record& server) {
    const std::string& job = server.job_id();
    return !job.empty() && id != job && !id.starts_with(job + ".") &&
           id != server.array_element() && !IsElementOf(id, server.array_element());
  });
  return servers;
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
      replies[i].server_has_ended = true;
    }
  }
  return replies;
}

}  // namespace sdrv::ctl
