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

/// When the first probe is ended, if a listener has it all along.
TimePoint EndOfQueuing(Search search) {
  EXPECT_EQ(search.TakeDue(TimePoint()), 0U);
  TimePoint now = search.targets()[0].due;
  while (!search.OnOverdue(0, true, now)) now = search.targets()[0].due;
  EXPECT_TRUE(search.has_silent_listener());
  return now;
}

TEST(Search, AProbeKeepsItsPlaceInAQueueForLongerTheLargerTheWorld) {
  EXPECT_EQ(EndOfQueuing(SearchOfThreePorts()), TimePoint(33s));
  Search large({1}, 16'000, 1, TimePoint());
  large.AddAddress(IpAddress::Loopback(), TimePoint());
  EXPECT_EQ(EndOfQueuing(large), TimePoint(163s));
  EXPECT_EQ(EndOfQueuing(Search::Again(IpAddress::Loopback(), {1}, 4, 1, {})), TimePoint(8s));
  EXPECT_EQ(EndOfQueuing(Search::Again(IpAddress::Loopback(), {1}, 16'000, 1, {})),
            TimePoint(163s));
}

TEST(Search, WhileAProbeQueuesTheNextPortIsTriedAtOnce) {
  Search search = SearchOfThreePorts();
  for (const std::size_t target : {0, 1, 2}) ASSERT_EQ(search.TakeDue(TimePoint(1s)), target);
  for (const std::size_t target : {1, 2}) {
    search.OnRejected(target, {Rejection::kUnreachable, "refused"}, TimePoint(4s));
  }
  ASSERT_FALSE(search.OnOverdue(0, true, TimePoint(4s)));
  EXPECT_EQ(search.TakeDue(TimePoint(4s)), 1U);
  EXPECT_EQ(search.Report(), "port 1: connected, but no answer; ports 2,3: refused");
  EXPECT_TRUE(search.OnOverdue(0, false, TimePoint(7s))) << "the listener never had it after all";
}

TEST(Search, ALargeWorldThatQueuesSeldomKnocksElsewhere) {
  Search search({1, 2}, 16'000, 1, TimePoint());
  search.AddAddress(IpAddress::Loopback(), TimePoint());
  for (const std::size_t target : {0, 1}) ASSERT_EQ(search.TakeDue(TimePoint(60s)), target);
  ASSERT_FALSE(search.OnOverdue(0, true, TimePoint(63s)));
  search.OnRejected(1, {.port_is_closed = true}, TimePoint(63s));
  EXPECT_GT(search.targets()[1].due, TimePoint(70s));
}

TEST(Search, AProbeThatReachesNobodyIsSoonRepeatedHoweverLongTheSearch) {
  Search search = SearchOfThreePorts();
  ASSERT_EQ(search.TakeDue(TimePoint(5min)), 0U);
  EXPECT_EQ(search.Overdue(TimePoint(5min + 3s)), 0U);
  EXPECT_TRUE(search.OnOverdue(0, false, TimePoint(5min + 3s)));
  EXPECT_FALSE(search.has_silent_listener());
}

}  // namespace
}  // namespace sdrv::client
