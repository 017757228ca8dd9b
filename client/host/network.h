#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/environment.h"
#include "common/os/address.h"
#include "common/os/forked_call.h"
#include "proto/member.pb.h"

namespace sdrv::client {

/// The address of the interface that --iface names. Throws if this host has no such interface.
IpAddress InterfaceAddress(const std::string& name);

/// gloo advertises the first address of the host's own name. This is the interface to give it
/// instead, where that is not one that the other hosts can use; otherwise it is empty.
std::string GlooInterface(const std::vector<IpAddress>& own_name, const IpAddress& reached_at,
                          const std::vector<Interface>& interfaces);

/// Tells gloo and NCCL which interface to use, where they need telling.
class InterfaceChoice {
 public:
  /// Looks up this host's name meanwhile, if there `may_be_several_hosts`.
  InterfaceChoice(std::string iface, const Environment& environment, bool may_be_several_hosts);

  void Export(const pb::Assignment& assignment, Environment& environment);

 private:
  std::string iface_;
  std::optional<ForkedCall> lookup_;
  std::optional<std::vector<IpAddress>> own_name_;
};

}  // namespace sdrv::client
