#pragma once

#include <optional>
#include <vector>

#include "common/os/poll_set.h"
#include "common/wire/link.h"
#include "proto/member.pb.h"

namespace sdrv::client {

/// Where the server's name has both IPv4 and IPv6 addresses, finds out whether the kind that did
/// not carry the connection works too. The server then chooses a kind that works for all.
class OtherRoute {
 public:
  void OnResolved(const std::vector<IpAddress>& addresses);

  /// Whether the answer is in. The first call, for a link that is established, starts the trial.
  bool IsDecided(const Link& link, TimePoint now);
  /// Gives up on a trial that has had its time.
  void Expire(TimePoint now);
  void AddTo(PollSet& poll_set);

  void Describe(pb::Join& join) const;

 private:
  std::vector<IpAddress> candidates_;
  Fd trial_;
  TimePoint deadline_ = kNever;
  std::optional<IpAddress> server_;
  std::optional<IpAddress> own_;  ///< Set if the trial has succeeded.
};

}  // namespace sdrv::client
