#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/ctl/ask.h"

// Finding the servers that the user means.
namespace sdrv::ctl {

/// The job that the user named, or else the one that we run in.
std::string ChosenJob(const Options& options);

/// The id that the user gave, if it may stand for a whole job array. An array has the id of one of
/// its elements, which by that id means only itself.
std::string ChosenArray(const Options& options);

/// --rdzv, or SDRV_RDZV unless a job is named or it is stale.
std::optional<Endpoint> NamedEndpoint(const Options& options);

/// The status of each server that the user means; several only for a job with several. Throws
/// with status 3 if there is none.
std::vector<Reply> FindServers(const Options& options, bool with_hosts = false);
/// The same, but the id of a job array stands for all its elements.
std::vector<Reply> FindServersOfArray(const Options& options, bool with_hosts = false);

}  // namespace sdrv::ctl
