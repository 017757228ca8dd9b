#pragma once

#include <algorithm>

#include "common/base/clock.h"

namespace sdrv::rendezvous {

/// Spaces out the attempts of a crash loop. A lone failure is restarted at once.
class Backoff {
 public:
  void OnStart(TimePoint now) { started_at_ = now; }

  /// Returns the pause before the next attempt.
  Duration OnRestart(bool failed, TimePoint now) {
    const bool looping = failed && now - started_at_ < kHealthyRun;
    const Duration pause = looping ? next_pause_ : 0ms;
    next_pause_ = failed ? std::clamp(2 * pause, kFirstPause, kLongestPause) : 0ms;
    until_ = now + pause;
    return pause;
  }

  TimePoint until() const { return until_; }

 private:
  /// An attempt that fails sooner than this is part of a crash loop, if the one before did too.
  static constexpr Duration kHealthyRun = 1min;
  static constexpr Duration kFirstPause = 250ms;
  static constexpr Duration kLongestPause = 30s;

  TimePoint started_at_;
  TimePoint until_ = TimePoint::min();
  Duration next_pause_{0};
};

}  // namespace sdrv::rendezvous
