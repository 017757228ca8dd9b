#include "client/connect/other_route.h"

#include <algorithm>

#include "common/os/socket.h"

namespace sdrv::client {
namespace {

/// The server is known to listen, so only a network that drops packets takes this long.
constexpr Duration kPatienceWithOtherRoute = 500ms;

}  // namespace

void OtherRoute::OnResolved(const std::vector<IpAddress>& addresses) {
  if (!addresses.empty()) candidates_ = addresses;
}

bool OtherRoute::IsDecided(const Link& link, TimePoint now) {
  const auto other = std::ranges::find_if(candidates_, [&](const IpAddress& address) {
    return address.is_v4() != link.address().is_v4() && !address.is_loopback();
  });
  if (!server_ && other != candidates_.end() && !link.address().is_loopback()) {
    server_ = *other;
    trial_ = StartConnecting(*other, link.port());
    deadline_ = now + kPatienceWithOtherRoute;
  }
  return !trial_;
}

void OtherRoute::Expire(TimePoint now) {
  if (now >= deadline_) trial_.Close();
}

void OtherRoute::AddTo(PollSet& poll_set) {
  if (!trial_) return;
  poll_set.Watch(trial_.get(), POLLOUT, [this] {
    if (ConnectResult(trial_) == 0) own_ = LocalAddress(trial_.get());
    trial_.Close();
  });
  poll_set.WakeBy(deadline_);
}

void OtherRoute::Describe(pb::Join& join) const {
  if (!own_) return;
  join.set_other_peer(own_->Bytes());
  join.set_other_local(server_->Bytes());
}

}  // namespace sdrv::client
