#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <optional>

#include "common/base/text.h"
#include "tests/unit/simulation/timeline.h"

// Plays a story for each of many seeds.
//
//   SDRV_SIM_SEEDS=N        runs that many seeds
//   SDRV_SIM_FIRST_SEED=N   starts there
//   SDRV_SIM_SEED=N         replays one, and prints all that happens in it
namespace sdrv::simulation {

inline constexpr std::uint64_t kDefaultSeeds = 2000;
inline constexpr int kMaxComplaints = 10;

inline std::optional<std::uint64_t> Setting(const char* name) {
  const char* const text = std::getenv(name);
  if (text == nullptr) return std::nullopt;
  const auto number = ToNumber<std::uint64_t>(text);
  EXPECT_TRUE(number) << name << " is not a number";
  return number;
}

/// A crash leaves no chance to report, so the seed being played is kept where a handler sees it.
class SeedOnCrash {
 public:
  explicit SeedOnCrash(std::uint64_t seed) {
    length_ =
        fmt::format_to_n(text_.data(), text_.size(), "replay with SDRV_SIM_SEED={}\n", seed).size;
    for (std::size_t i = 0; i < kSignals.size(); ++i) former_[i] = std::signal(kSignals[i], Report);
  }
  ~SeedOnCrash() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) std::signal(kSignals[i], former_[i]);
  }

 private:
  static void Report(int signal) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, text_.data(), length_);
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }

  static constexpr std::array kSignals{SIGABRT, SIGSEGV};
  static inline std::array<void (*)(int), kSignals.size()> former_;
  static inline std::array<char, 64> text_;
  static inline std::size_t length_;
};

/// Plays a Story for each seed, and shows `tally` those that ended well. Returns their number if
/// that is large enough to judge the tallies by, and else 0.
template <typename Story>
std::uint64_t PlaySeeds(const std::function<void(const Story&)>& tally) {
  const auto replayed = Setting("SDRV_SIM_SEED");
  const std::uint64_t first = replayed.value_or(Setting("SDRV_SIM_FIRST_SEED").value_or(0));
  const std::uint64_t count = replayed ? 1 : Setting("SDRV_SIM_SEEDS").value_or(kDefaultSeeds);
  int complaints = 0;
  for (std::uint64_t seed = first; seed < first + count && complaints < kMaxComplaints; ++seed) {
    const SeedOnCrash reporter(seed);
    Story story(seed, replayed.has_value());
    try {
      story.Play();
      tally(story);
    } catch (const Violation& violation) {
      ADD_FAILURE() << violation.what() << "; replay with SDRV_SIM_SEED=" << seed;
      ++complaints;
    }
  }
  return count >= kDefaultSeeds && complaints == 0 ? count : 0;
}

}  // namespace sdrv::simulation
