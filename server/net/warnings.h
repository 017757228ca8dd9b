#pragma once

#include <deque>
#include <string>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/os/log.h"

namespace sdrv::server {

/// Logs what peers cause, at a rate that they cannot raise, and keeps the latest for sdrv-ctl.
class Warnings {
 public:
  void Add(const std::string& text, TimePoint now = Clock::now()) {
    if (now >= window_end_) {
      if (in_window_ > kPerWindow) {
        Logf(Level::kWarning, "{} more warnings were left out", in_window_ - kPerWindow);
      }
      window_end_ = now + kWindow;
      in_window_ = 0;
    }
    if (++in_window_ > kPerWindow) return;
    Log(Level::kWarning, text);
    std::erase(latest_, ValidUtf8(text));
    if (latest_.size() == kKept) latest_.pop_front();
    latest_.push_back(ValidUtf8(text));
  }

  const std::deque<std::string>& latest() const { return latest_; }

 private:
  static constexpr Duration kWindow = 10s;
  static constexpr std::size_t kPerWindow = 10;
  static constexpr std::size_t kKept = 5;

  TimePoint window_end_;
  std::size_t in_window_ = 0;
  std::deque<std::string> latest_;
};

}  // namespace sdrv::server
