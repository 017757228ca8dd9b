#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <stdexcept>
#include <string>

#include "common/base/clock.h"
#include "common/os/log.h"

namespace sdrv::simulation {

/// A broken invariant. It ends the run.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
void Require(bool holds, fmt::format_string<Args...> complaint, Args&&... args) {
  if (!holds) throw Violation(fmt::format(complaint, std::forward<Args>(args)...));
}

/// Avoids the standard distributions, which differ between libraries: a seed replays anywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint32_t Between(std::uint32_t min, std::uint32_t max) {
    return min + static_cast<std::uint32_t>(engine_() % (max - min + 1));
  }
  bool Percent(std::uint32_t chance) { return Between(1, 100) <= chance; }
  Duration UpTo(Duration max) { return Duration(Between(1, max.count())); }

 private:
  std::mt19937_64 engine_;
};

/// The fake clock, and all that is going to happen. Events due together keep their order.
class Timeline {
 public:
  using Event = std::function<void()>;

  explicit Timeline(bool traced) : traced_(traced) {}

  TimePoint now() const { return now_; }
  void At(TimePoint when, Event event) {
    if (when != kNever) events_.emplace(when < now_ ? now_ : when, std::move(event));
  }
  void After(Duration delay, Event event) { At(now_ + delay, std::move(event)); }

  /// Runs until nothing is left to happen, `horizon` has passed, or the story `is_over`.
  void Run(Duration horizon, const std::function<bool()>& is_over = [] { return false; }) {
    const TimePoint end = now_ + horizon;
    while (!events_.empty() && now_ < end && !is_over()) {
      const auto next = events_.extract(events_.begin());
      now_ = next.key();
      next.mapped()();
    }
  }

  bool traced() const { return traced_; }
  void Trace(const std::string& who, const std::string& what) const {
    if (traced_) fmt::print("{:>7} {}: {}\n", Elapsed(TimePoint(), now_).count(), who, what);
  }

 private:
  bool traced_;
  TimePoint now_;
  std::multimap<TimePoint, Event> events_;
};

/// Rings at a state machine's deadline, and notices one that stays in the past.
class Alarm {
 public:
  Alarm(Timeline& timeline, std::string owner, Timeline::Event ring)
      : timeline_(timeline), owner_(std::move(owner)), ring_(std::move(ring)) {}

  void RingBy(TimePoint deadline) {
    if (deadline >= set_for_) return;
    set_for_ = deadline;
    timeline_.At(deadline, [this, deadline] {
      if (set_for_ != deadline) return;
      set_for_ = kNever;
      repeats_ = std::exchange(last_rung_, timeline_.now()) == timeline_.now() ? repeats_ + 1 : 0;
      Require(repeats_ < kMaxRepeats, "{} spins: its deadline stays in the past", owner_);
      ring_();
    });
  }

 private:
  static constexpr int kMaxRepeats = 20;

  Timeline& timeline_;
  std::string owner_;
  Timeline::Event ring_;
  TimePoint set_for_ = kNever;
  TimePoint last_rung_ = kNever;
  int repeats_ = 0;
};

}  // namespace sdrv::simulation
