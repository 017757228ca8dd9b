#include "client/ctl/status_view.h"

#include "common/base/text.h"
#include "tests/unit/errors.h"

namespace sdrv::ctl {
namespace {

using testing::HasSubstr;

pb::ServerStatus StatusOfHosts(int count) {
  pb::ServerStatus status;
  pb::WorldStatus& world = *status.add_worlds();
  world.set_id("7.0");
  for (int i = 1; i <= count; ++i) {
    pb::HostStatus& host = *world.add_hosts();
    host.set_name(fmt::format("gpu{:04}", i));
    host.set_state(i == count - 1 ? pb::STATE_FAILED : pb::STATE_RUNNING);
  }
  return status;
}

TEST(StatusView, TwoThousandHostsFitAScreenAndAFailureStillShows) {
  const std::string text = RenderStatus(StatusOfHosts(2000), {.columns = 80}, 0);
  EXPECT_LE(std::ranges::count(text, '\n'), 20);
  for (const std::string_view line : Split(text, "\n")) EXPECT_LE(line.size(), 80U) << line;
  EXPECT_THAT(text, HasSubstr("##X\n"));
  EXPECT_THAT(text,
              HasSubstr("each mark is the worst of 5 hosts:  # running (1999)  X failed (1)"));
}

TEST(StatusView, NothingPassesForOneHostsRanksOrForTheProgressOfTraining) {
  pb::ServerStatus status = StatusOfHosts(3);
  pb::WorldStatus& world = *status.mutable_worlds(0);
  world.set_stage(pb::WorldStatus::RUNNING);
  world.mutable_ranks_by_state()->Resize(pb::State_ARRAYSIZE, 0);
  world.set_ranks_by_state(pb::STATE_RUNNING, 5);
  world.set_ranks_by_state(pb::STATE_FAILED, 1);
  const std::string text = RenderStatus(status, {}, 0);
  EXPECT_THAT(text, HasSubstr("  gpu[0001-0003]  #X#\n  each mark is a host:"));
  EXPECT_THAT(text, HasSubstr("  5 running, 1 failed\n"));
}

TEST(StatusView, AfterARestartEachFailureNamesItsAttempt) {
  pb::WorldStatus world;
  world.set_attempt(1);
  world.add_earlier_attempts()->set_reason("one");
  world.mutable_first_failure()->set_reason("two");
  world.mutable_first_failure()->set_attempt(1);
  EXPECT_THAT(Troubles(world),
              testing::ElementsAre("attempt 0 failed: one", "attempt 1 failed: two"));
}

TEST(StatusView, OnlyAStyledTerminalGetsEscapes) {
  pb::ServerStatus status = StatusOfHosts(3);
  status.mutable_worlds(0)->set_id("\x1b[2J");
  status.mutable_worlds(0)->mutable_hosts(0)->set_name("\x1b[H");
  EXPECT_THAT(RenderStatus(status, {}, 0), testing::Not(HasSubstr("\x1b")));
  EXPECT_THAT(RenderStatus(status, {.styled = true}, 0), HasSubstr("\x1b[31mX"));
}

}  // namespace
}  // namespace sdrv::ctl
