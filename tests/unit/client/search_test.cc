#include "client/connect/search.h"

#include <map>

#include "tests/unit/errors.h"

namespace sdrv::client {
namespace {

/// Knocks for `duration` at ports 1 to 3, and counts the knocks.
std::map<int, int> Knock(Search& search, Duration duration,
                         const std::map<int, Rejection>& answers) {
  std::map<int, int> knocks;
  for (TimePoint now; now < TimePoint(duration); now = search.NextDeadline()) {
    while (const auto target = search.TakeDue(now)) {
      const int port = search.targets()[*target].port;
      ++knocks[port];
      search.OnRejected(
          *target,
          answers.contains(port) ? answers.at(port) : Rejection{Rejection::kUnreachable, "refused"},
          now);
    }
  }
  return knocks;
}

Search SearchOfThreePorts() {
  Search search({1, 2, 3}, 4, 1, TimePoint());
  search.AddAddress(IpAddress::Loopback(), TimePoint());
  return search;
}

TEST(Search, TriesTheFirstPortThatNoStrangerHoldsMostOften) {
  Search search = SearchOfThreePorts();
  auto knocks = Knock(search, 60s, {{1, {Rejection::kStranger, "a web server"}}});
  EXPECT_GT(knocks[2], 2 * knocks[1]);
  EXPECT_GT(knocks[2], 2 * knocks[3]);
  EXPECT_GT(knocks[3], 10);
  EXPECT_LT(knocks[2], 200);
  EXPECT_EQ(search.Report(), "port 1: a web server; ports 2,3: refused");
}

TEST(Search, ASilentListenerHoldsUpNeitherTheOtherPortsNorTheElection) {
  Search search = SearchOfThreePorts();
  EXPECT_EQ(search.TakeDue(TimePoint()), 0U);
  EXPECT_EQ(search.TakeDue(TimePoint(50ms)), 1U);
  EXPECT_EQ(search.FirstPortRuledOutAt(), TimePoint(1s));
  EXPECT_EQ(search.Overdue(TimePoint(2s)), std::nullopt);
  EXPECT_EQ(search.Overdue(TimePoint(3s)), 0U);
}

}  // namespace
}  // namespace sdrv::client
