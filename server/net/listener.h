#pragma once

#include "common/file.h"
#include "server/net/switchboard.h"

namespace sdrv::server {

/// Accepts connections on a listening socket and hands them to the switchboard.
class Listener {
 public:
  Listener(Switchboard& board, Fd socket, Switchboard::ProtocolFactory make_protocol);

 private:
  void Subscribe();
  void Accept();

  Switchboard& board_;
  Fd socket_;
  Switchboard::ProtocolFactory make_protocol_;
  EventLoop::Subscription subscription_;
  EventLoop::Timer retry_;
};

/// This process's soft limit on descriptors.
std::size_t DescriptorLimit();

}  // namespace sdrv::server
