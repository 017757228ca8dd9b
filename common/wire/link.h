#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/os/address.h"
#include "common/os/file.h"
#include "common/wire/handshake.h"
#include "common/wire/token_source.h"
#include "proto/control.pb.h"

namespace sdrv {

/// A control connection, from the first SYN on. No call blocks: poll fd() for events(), call
/// OnReady, then look at what has changed.
class Link {
 public:
  Link(const IpAddress& address, std::uint16_t port, pb::Hello hello, TokenSource& token);

  int fd() const { return socket_.get(); }
  short events() const;
  void OnReady();

  bool established() const { return channel_.has_value(); }
  /// Why the link has ended, if it has. Messages that came before can still be received.
  const std::optional<Rejection>& failure() const { return failure_; }

  void Send(const pb::ClientMessage& message);
  std::optional<pb::ServerMessage> Receive();

 private:
  void Flush();
  void Shake();
  void Break(int error);

  TokenSource& token_;
  ClientHandshake handshake_;
  Fd socket_;
  bool connected_ = false;
  std::optional<Channel> channel_;
  std::optional<Rejection> failure_;
  std::string input_;
  std::string output_;
};

}  // namespace sdrv
