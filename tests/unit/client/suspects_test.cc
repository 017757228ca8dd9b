#include "client/ctl/suspects.h"

#include <gmock/gmock.h>

#include "common/base/clock.h"
#include "common/base/text.h"

namespace sdrv::ctl {
namespace {

class SuspectList : public testing::Test {
 protected:
  /// A world whose only attempt ran on `hosts` from `from` until `to`.
  pb::WorldStatus& Ran(const std::string& hosts, Duration from, Duration to,
                       pb::WorldStatus::Stage stage = pb::WorldStatus::FAILED) {
    pb::Record& report = reports_.emplace_back();
    report.set_written_ms(to.count());
    pb::WorldStatus& world = *report.mutable_world();
    world.set_cluster("alpha");
    world.set_stage(stage);
    world.set_seated_hosts(hosts);
    world.set_seated_ms(from.count());
    return world;
  }

  pb::Suspect& Noted(const std::string& host, Duration when) {
    pb::Suspect& suspect = *Ran("other", when, when).mutable_bench()->add_suspects();
    suspect.set_host(host);
    suspect.set_time_ms(when.count());
    return suspect;
  }

  /// "host:benched/lost/failed checks" for each.
  std::string At(Duration now, const std::string& cluster = "alpha") const {
    std::vector<std::string> words;
    for (const SuspectHost& host : FindSuspects(reports_, cluster, now.count())) {
      words.push_back(
          fmt::format("{}:{}/{}/{}", host.host, host.benched, host.lost, host.failed_checks));
    }
    return Join(words, " ");
  }

 private:
  std::vector<pb::Record> reports_;
};

TEST_F(SuspectList, AddsUpTheWorldsOfOneClusterAndLeavesOutMereFailures) {
  Noted("n10", 1h).set_benched(true);
  Noted("n10", 2h).set_losses(2);
  Noted("n9", 2h).set_failed_checks(1);
  Noted("n8", 2h).set_failures(4);
  EXPECT_EQ(At(3h), "n9:0/0/1 n10:1/2/0");
  EXPECT_EQ(At(3h, "beta"), "");
}

TEST_F(SuspectList, ForgetsAfterAWeek) {
  Noted("n1", 1h).set_benched(true);
  Noted("n1", 48h).set_losses(1);
  EXPECT_EQ(At(170h), "n1:0/1/0");
  EXPECT_EQ(At(217h), "");
}

TEST_F(SuspectList, ForgetsAHostThatHasRunWellSince) {
  for (const char* host : {"n1", "n2", "n3", "n4", "n5", "n6"}) Noted(host, 10h).set_losses(1);
  Ran("n[1-6]", 1h, 11h, pb::WorldStatus::FINISHED);
  Ran("n1", 11h, 11h + 1s, pb::WorldStatus::FINISHED);
  Ran("n[2-3]", 11h, 13h).mutable_first_failure()->set_host("n3");
  Ran("n4", 11h, 11h + 5min);
  Ran("n5", 11h, 12h, pb::WorldStatus::FINISHED).set_cluster("beta");
  EXPECT_EQ(At(20h), "n3:0/1/0 n4:0/1/0 n5:0/1/0 n6:0/1/0");
}

}  // namespace
}  // namespace sdrv::ctl
