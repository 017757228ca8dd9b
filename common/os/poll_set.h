#pragma once

#include <poll.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "common/base/clock.h"

namespace sdrv {

/// One turn of the client's loop. It is plain poll() because the client forks and execs, and must
/// carry no reactor, thread or signal handler across either.
class PollSet {
 public:
  void Watch(int fd, short events, std::function<void()> on_ready) {
    fds_.push_back({.fd = fd, .events = events});
    handlers_.push_back(std::move(on_ready));
  }
  void WakeBy(TimePoint deadline) { deadline_ = std::min(deadline_, deadline); }

  /// Calls the handler of the first descriptor that is ready, and no other: it may change what the
  /// others refer to.
  void Wait() {
    const auto left = std::chrono::ceil<Duration>(std::max(deadline_, Clock::now()) - Clock::now());
    poll(fds_.data(), fds_.size(), static_cast<int>(std::clamp<Duration>(left, 0ms, 1h).count()));
    const auto ready = std::ranges::find_if(fds_, [](const pollfd& fd) { return fd.revents != 0; });
    if (ready != fds_.end()) handlers_[static_cast<std::size_t>(ready - fds_.begin())]();
  }

 private:
  std::vector<pollfd> fds_;
  std::vector<std::function<void()>> handlers_;
  TimePoint deadline_ = kNever;
};

}  // namespace sdrv
