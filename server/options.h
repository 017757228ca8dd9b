#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/address.h"
#include "common/endpoint.h"
#include "common/environment.h"
#include "common/log.h"
#include "common/token.h"
#include "server/store/store.h"

namespace sdrv::server {

/// What the elected client hands to the server that it starts.
struct Handover {
  std::string world_key;
  std::string claim;
  int claim_fd = -1;
  int listener_fd = -1;
};

struct Options {
  IpAddress bind;
  std::uint16_t port = 0;
  std::optional<PortRange> port_range;
  std::string endpoint_file;
  bool detach = false;
  std::optional<pid_t> parent;
  std::vector<std::string> command;
  std::vector<Subnet> allow;
  store::Options store;
  TokenOptions token;
  LogOptions log;
  std::optional<Handover> handover;
};

/// Nothing if --help or --version has been answered.
std::optional<Options> ParseOptions(const std::vector<std::string>& arguments,
                                    const Environment& environment);

}  // namespace sdrv::server
