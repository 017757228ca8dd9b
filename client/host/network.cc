#include "client/host/network.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"

namespace sdrv::client {
namespace {

/// A name that takes longer is treated as one that does not resolve.
constexpr Duration kResolverPatience = 2s;

}  // namespace

IpAddress InterfaceAddress(const std::string& name) {
  std::vector<std::string> names;
  for (const Interface& interface : ListInterfaces()) {
    if (interface.name == name) return interface.address;
    if (std::ranges::count(names, interface.name) == 0) names.push_back(interface.name);
  }
  FailUsage("--iface {}: no such interface is up with an address; this host has {}", name,
            Join(names, ", "));
}

std::string GlooInterface(const std::vector<IpAddress>& own_name, const IpAddress& reached_at,
                          const std::vector<Interface>& interfaces) {
  const auto interface_of = [&](const IpAddress& address) {
    const auto found = std::ranges::find(interfaces, address, &Interface::address);
    return found == interfaces.end() ? "" : found->name;
  };
  const auto advertised = std::ranges::find_if(own_name, [&](const IpAddress& address) {
    return address.is_loopback() || !interface_of(address).empty();
  });
  // A name with one address on another network is the site's choice, perhaps the faster one. With
  // several, only the one that the server was reached from is known to be routed.
  const bool is_sound =
      advertised != own_name.end() && !advertised->is_loopback() &&
      (*advertised == reached_at || std::ranges::count(own_name, reached_at) == 0);
  return is_sound || reached_at.is_loopback() ? "" : interface_of(reached_at);
}

InterfaceChoice::InterfaceChoice(std::string iface, const Environment& environment,
                                 bool may_be_several_hosts)
    : iface_(std::move(iface)) {
  if (iface_.empty() && may_be_several_hosts && !environment.Has("GLOO_SOCKET_IFNAME")) {
    lookup_.emplace([] { return ResolveToText(OwnHostName()); });
  }
}

void InterfaceChoice::Export(const pb::Assignment& assignment, Environment& environment) {
  if (!iface_.empty()) {
    environment.Set("GLOO_SOCKET_IFNAME", iface_);
    environment.Set("NCCL_SOCKET_IFNAME", "=" + iface_);  // Without "=", eth1 also matches eth10.
    return;
  }
  const bool several_hosts = assignment.node_count() > 1;
  if (lookup_) {
    try {
      own_name_ =
          AddressesFromText(lookup_->Await(several_hosts ? kResolverPatience : 0ms).value_or(""));
    } catch (const Error&) {
      own_name_.emplace();
    }
    lookup_.reset();
  }
  const auto reached_at = IpAddress::FromText(assignment.own_addr());
  if (!own_name_ || !several_hosts || !reached_at) return;
  const std::string interface = GlooInterface(*own_name_, *reached_at, ListInterfaces());
  if (!interface.empty()) environment.Set("GLOO_SOCKET_IFNAME", interface);
}

}  // namespace sdrv::client
