#pragma once

#include <string>
#include <vector>

#include "client/ctl/ask.h"
#include "proto/records.pb.h"

// What the state directory says of servers and worlds.
namespace sdrv::ctl {

/// Reads one folder of the state directory, with one warning if part of it is unreadable.
std::vector<pb::Record> LoadRecords(const Options& options, std::string_view folder);

/// Whether `element`, such as 1031_1, is part of the job array of that id.
inline bool IsElementOf(const std::string& id, const std::string& element) {
  return element.starts_with(id + "_");
}

/// The servers that may have the job, the array or the world of that id. All of them if it is
/// empty.
std::vector<pb::Record> RecordedServers(const Options& options, const std::string& id);

/// Asks recorded servers for their status. A reply has an error if that very server has gone.
std::vector<Reply> AskRecorded(const Options& options, const std::vector<pb::Record>& records,
                               const pb::Command& command);

}  // namespace sdrv::ctl
