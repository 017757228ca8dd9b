#pragma once

#include <cerrno>
#include <map>
#include <memory>
#include <string>

#include "common/os/file.h"
#include "common/os/socket.h"

namespace sdrv::server {

/// The host-wide locks on this server's worlds. Every member's connection holds its world's, and a
/// client needs the same lock to start a server, so two servers never share a world.
class Claims {
 public:
  /// The lock is kept for as long as any of these lives.
  using Hold = std::shared_ptr<const Fd>;

  /// Keeps for life the lock of the client that started this server.
  void Inherit(const std::string& name, Fd lock) {
    inherited_ = std::make_shared<const Fd>(std::move(lock));
    held_[name] = inherited_;
  }

  /// Null if somebody else has the lock.
  Hold Take(const std::string& name) {
    if (const auto known = held_.find(name); known != held_.end()) {
      if (Hold hold = known->second.lock()) return hold;
    }
    std::erase_if(held_, [](const auto& item) { return item.second.expired(); });
    Fd lock = TryClaim(name);
    // Where there are no such locks, no client can get one and start a rival either.
    if (!lock && errno == EADDRINUSE) return nullptr;
    auto hold = std::make_shared<const Fd>(std::move(lock));
    held_[name] = hold;
    return hold;
  }

 private:
  std::map<std::string, std::weak_ptr<const Fd>> held_;
  Hold inherited_;
};

}  // namespace sdrv::server
