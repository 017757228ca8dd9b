#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "client/plan/plan.h"
#include "common/os/file.h"
#include "common/wire/token_source.h"

namespace sdrv::client {

struct SpawnedServer {
  std::uint16_t port = 0;
  Fd alive;          ///< Hangs up when the server has exited.
  Fd errors;         ///< The server's stderr.
  std::string said;  ///< What has been read from that so far.

  /// Why the server has exited; empty if it has not said. It does not block.
  std::string LastWords();
};

/// Starts the world's server on this host if this task wins the election for it. The port is
/// listening on return, so members can connect while the program still loads.
std::optional<SpawnedServer> SpawnServer(const Options& options, const Plan& plan,
                                         const Environment& environment, TokenSource& token,
                                         std::uint16_t former_port);

}  // namespace sdrv::client
