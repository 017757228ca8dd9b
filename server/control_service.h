#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>

#include "common/crypto.h"
#include "common/launchers/launcher.h"
#include "proto/handshake.pb.h"
#include "server/claims.h"
#include "server/net/switchboard.h"
#include "server/options.h"
#include "server/rendezvous/rendezvous.h"

namespace sdrv::server {

/// Speaks the control protocol: it authenticates connections, then carries their messages to and
/// from the rendezvous.
class ControlService {
 public:
  using CommandHandler = std::function<pb::Answer(const pb::Command&)>;

  ControlService(const Options& options, Job job, const Key& token, Warnings& warnings,
                 rendezvous::Rendezvous& rendezvous, CommandHandler on_command);

  std::unique_ptr<Protocol> Serve(Connection& connection);
  void Send(ConnectionId to, const pb::ServerMessage& message);
  bool has_clients() const { return !sessions_.empty(); }

 private:
  class Session;

  pb::Challenge ChallengeFor(const pb::Hello& hello) const;

  const Options& options_;
  Job job_;
  Key token_;
  Warnings& warnings_;
  rendezvous::Rendezvous& rendezvous_;
  CommandHandler on_command_;
  std::unordered_map<ConnectionId, Session*> sessions_;
  Claims claims_;
};

}  // namespace sdrv::server
