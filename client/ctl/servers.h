#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/ctl/options.h"
#include "common/address.h"
#include "common/error.h"
#include "proto/control.pb.h"
#include "proto/records.pb.h"

// Finding the servers that the user means, and asking them.
namespace sdrv::ctl {

/// Reads one folder of the state directory, with one warning if part of it is unreadable.
std::vector<pb::Record> LoadRecords(const Options& options, std::string_view folder);

/// The job that the user named, or else the one that we run in.
std::string ChosenJob(const Options& options);
bool BelongsToJob(const pb::Record& record, const std::string& job);

/// --rdzv, or SDRV_RDZV unless a job is named or it is stale.
std::optional<Endpoint> NamedEndpoint(const Options& options);

/// Blocks for as long as the name service does. A host's own name need not resolve.
std::vector<IpAddress> Locate(const Endpoint& endpoint);

struct Reply {
  Endpoint endpoint;
  pb::Answer answer;
  std::optional<Error> error;
};

/// Asks them all at once, so that dead ones cost one timeout together.
std::vector<Reply> AskAll(const Options& options, const std::vector<Endpoint>& endpoints,
                          const pb::Command& command);
/// Throws if there is no answer.
pb::Answer Ask(const Options& options, const Endpoint& endpoint, pb::Command::Kind kind);

/// Asks recorded servers for their status. A reply has an error if that very server has gone.
std::vector<Reply> AskRecorded(const Options& options, const std::vector<pb::Record>& records,
                               const pb::Command& command);

/// The status of each server that the user means; several only for a job with several. Throws
/// with status 3 if there is none.
std::vector<Reply> FindServers(const Options& options, bool with_hosts = false);

}  // namespace sdrv::ctl
