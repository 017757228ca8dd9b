// Makes a member's round trips against store_floor, with as many bytes but no meaning, and prints
// the seconds from the first connect to the last reply. It hangs up when stdin ends.

#include <cstdio>
#include <cstring>
#include <deque>
#include <vector>

#include "bench/scale/crowd.h"
#include "bench/store/floor.h"
#include "common/base/error.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/cli/guarded_main.h"

namespace sdrv::bench {
namespace {

/// Hello and Challenge, Proof and Verdict, Join and Assignment.
constexpr std::uint32_t kRoundTrips = 3;

class FloorCaller : public Caller {
 public:
  FloorCaller(FloorHeader trip, std::size_t& finished) : trip_(trip), finished_(finished) {}

  std::string Opening() override {
    std::string request(trip_.request_bytes, 'x');
    std::memcpy(request.data(), &trip_, sizeof trip_);
    return request;
  }

  std::string OnInput(std::string_view input) override {
    received_ += input.size();
    if (received_ % trip_.reply_bytes != 0) return "";
    if (received_ / trip_.reply_bytes < kRoundTrips) return Opening();
    ++finished_;
    return "";
  }

 private:
  FloorHeader trip_;
  std::size_t& finished_;
  std::size_t received_ = 0;
};

std::uint32_t BytesPerTrip(std::string_view total) {
  return ParseCount(total, kRoundTrips * sizeof(FloorHeader), UINT16_MAX) / kRoundTrips;
}

int Main(int argc, char** argv) {
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  if (arguments.size() != 5) {
    FailUsage("usage: scale_floor_callers PORT CALLERS SENT RECEIVED paced|rush");
  }
  const std::size_t count = ParseCount(arguments[1], 1, kMaxWorldSize);
  const FloorHeader trip{BytesPerTrip(arguments[2]), BytesPerTrip(arguments[3])};

  std::size_t finished = 0;
  std::deque<FloorCaller> callers;
  Crowd crowd(static_cast<std::uint16_t>(ParseCount(arguments[0], 1, UINT16_MAX)),
              ParseChoice(arguments[4], {"paced", "rush"}) == 0);
  while (callers.size() < count) crowd.Add(callers.emplace_back(trip, finished));

  const TimePoint began = Clock::now();
  crowd.ServeUntil([&] { return finished == count; });
  fmt::print("{}\n", std::chrono::duration<double>(Clock::now() - began).count());
  std::fflush(stdout);
  std::getchar();
  return 0;
}

}  // namespace
}  // namespace sdrv::bench

int main(int argc, char** argv) { return sdrv::GuardedMain(sdrv::bench::Main, argc, argv); }
