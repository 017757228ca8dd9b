#pragma once

#include <optional>
#include <vector>

#include "client/ctl/options.h"
#include "common/base/error.h"
#include "common/os/address.h"
#include "proto/control.pb.h"

// Sending commands to servers.
namespace sdrv::ctl {

struct Reply {
  Endpoint endpoint;
  pb::Command command;
  pb::Answer answer;
  std::optional<Error> error;
  bool server_has_ended = false;  ///< Its host answers, so it is not merely out of reach.
};

/// Blocks for as long as the name service does. A host's own name need not resolve.
std::vector<IpAddress> Locate(const Endpoint& endpoint);

/// Asks them all at once, so that dead ones cost one timeout together.
std::vector<Reply> AskAll(const Options& options, const std::vector<Endpoint>& endpoints,
                          const pb::Command& command);

/// Another command to the same server, about the same worlds. Throws if there is no answer.
pb::Answer AskAgain(const Options& options, const Reply& earlier, pb::Command::Kind kind);

}  // namespace sdrv::ctl
