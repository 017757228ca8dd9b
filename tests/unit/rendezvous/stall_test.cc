#include "common/wire/handshake.h"
#include "tests/unit/rendezvous/story.h"

namespace sdrv::rendezvous {
namespace {

using testing::AllOf;
using testing::Not;

pb::Stack At(const std::string& function, pb::Stack::Awaits awaits = pb::Stack::UNKNOWN,
             pb::Stack::Activity activity = pb::Stack::WAITING) {
  pb::Stack stack;
  stack.set_activity(activity);
  stack.set_awaits(awaits);
  pb::Frame& frame = *stack.add_frames();
  frame.set_function(function);
  frame.set_file("train.py");
  frame.set_line(7);
  frame.set_own(true);
  return stack;
}

class Stall : public Story {
 protected:
  Stall() {
    common.set_revision(kRevision);
    common.set_stall_report_ms(Duration(5min).count());
  }

  void Launch(std::uint32_t tasks) {
    Srun(tasks);
    JoinTasks(tasks);
  }

  /// From now on each rank stays at its stack, and one that is busy moves there.
  void Hold(const std::vector<pb::Stack>& stacks) {
    for (std::uint32_t rank = 0; rank < stacks.size(); ++rank) {
      task(rank).quiet = 1h;
      task(rank).look = [this, rank, stack = stacks[rank], since = now()] {
        const bool moves = stack.activity() == pb::Stack::BUSY;
        pb::Views views;
        *views.add_stacks() = stack;
        pb::RankView& view = *views.add_ranks();
        view.set_rank((rank * workers) + workers - 1);
        views.set_world_size(task(rank).assignment->world_size() * workers);
        view.set_pid(100 + rank);
        view.set_mark((moves ? now() : since).time_since_epoch().count());
        view.mutable_rest()->set_still_ms(moves ? 0 : Elapsed(since, now()).count());
        view.mutable_rest()->set_quiet_ms(view.rest().still_ms());
        if (counts) *views.mutable_counts() = counts();
        return views;
      };
    }
  }

  Lines After(Duration duration) {
    Advance(duration);
    return TakeLog();
  }

  const pb::Stack waits = At("step", pb::Stack::GROUP);
  const pb::Stack trains = At("step", pb::Stack::UNKNOWN, pb::Stack::BUSY);
  std::function<pb::CollectiveCounts()> counts;
  std::uint32_t workers = 1;  ///< Below each task. Only the last is shown.
};

TEST_F(Stall, IsToldAtItsLimitOnceForEachPlace) {
  Launch(3);
  const pb::Stack evaluates = At("evaluate", pb::Stack::UNKNOWN, pb::Stack::BUSY);
  Hold({evaluates, waits, waits});
  EXPECT_THAT(After(299s), IsEmpty());
  EXPECT_THAT(
      After(40s),
      ElementsAre(HasSubstr(": 2 ranks wait for rank 0 on node0, which is busy in evaluate")));
  EXPECT_EQ(report.stall().waiting_ranks(), "1-2");
  EXPECT_THAT(After(1h), IsEmpty());
  EXPECT_FALSE(task(0).stop);

  Hold({trains, trains, trains});
  EXPECT_THAT(After(1min), ElementsAre(StartsWith("progress has resumed")));
  EXPECT_FALSE(report.has_stall());
  Hold({evaluates, waits, waits});
  EXPECT_THAT(After(1h), IsEmpty());
  EXPECT_TRUE(Status().has_stall());
  Hold({waits, At("load"), waits});
  EXPECT_THAT(After(1h), ElementsAre(HasSubstr("for rank 1 on node1, which is waiting in load")));
}

TEST_F(Stall, AMemberThatDoesNotAnswerIsNoStallButMayBeItsCause) {
  Launch(3);
  Hold({trains, trains, trains});
  task(2).frozen = true;
  EXPECT_THAT(After(1h), ElementsAre(HasSubstr("has gone silent")));
  Hold({waits, waits});
  EXPECT_THAT(After(1h), ElementsAre(HasSubstr("for rank 2 on node2, which did not answer")));
}

TEST_F(Stall, ARankThatHasExitedEarlyIsNamed) {
  Launch(2);
  Hold({waits});
  EndTrainers(task(1), Exited(0));
  EXPECT_THAT(After(1h), ElementsAre(HasSubstr("for rank 1 on node1, which has exited")));
}

TEST_F(Stall, WithoutAMajorityOrInAPipelineNobodyIsBlamed) {
  Launch(4);
  const pb::Stack other = At("save", pb::Stack::GROUP);
  const pb::Stack receives = At("stage", pb::Stack::PEER);
  for (const auto& stacks :
       {std::vector{waits, waits, other, other}, std::vector{waits, receives, receives, receives},
        std::vector{waits, waits, waits, waits}}) {
    Hold(stacks);
    Advance(1h);
    EXPECT_THAT(Status().stall().summary(), HasSubstr("none stands out"));
    EXPECT_EQ(Status().stall().suspect_ranks(), "");
  }
}

TEST_F(Stall, IdleServicesAndSuspendedJobsAreNone) {
  Launch(2);
  const pb::Stack stopped = At("step", pb::Stack::UNKNOWN, pb::Stack::STOPPED);
  for (const auto& stacks :
       {std::vector{At("serve", pb::Stack::REQUESTS), waits}, std::vector{At("idle"), At("idle")},
        std::vector{stopped, stopped}, std::vector{At("copy", pb::Stack::CHILD), trains}}) {
    Hold(stacks);
    EXPECT_THAT(After(1h), IsEmpty());
  }
}

TEST_F(Stall, ARankThatStaysStoppedWhileTheOthersEndIsNoSuspendedJob) {
  Launch(2);
  Hold({trains, At("step", pb::Stack::UNKNOWN, pb::Stack::STOPPED)});
  EXPECT_THAT(After(10min), ElementsAre(HasSubstr("rank 1 on node1 is stopped")));
  EndTrainers(task(0), Exited(0));
  EXPECT_THAT(After(1h), Not(testing::Contains(HasSubstr("resumed"))));
  EXPECT_EQ(Status().stall().suspect_ranks(), "1");
}

TEST_F(Stall, ASuspensionDoesNotAgeTheProgressFile) {
  common.set_has_progress_file(true);
  Launch(1);
  const auto hold = [this, since = now()](const pb::Stack& stack) {
    Hold({stack});
    task(0).look = [this, since, look = task(0).look] {
      pb::Views views = look();
      views.set_progress_age_ms(Elapsed(since, now()).count());
      return views;
    };
  };
  hold(At("step", pb::Stack::UNKNOWN, pb::Stack::STOPPED));
  EXPECT_THAT(After(1h), IsEmpty());
  hold(trains);
  EXPECT_THAT(After(3min), IsEmpty());
  EXPECT_THAT(After(4min), ElementsAre(HasSubstr("the file of --progress has not changed")));
}

TEST_F(Stall, CountsThatMoveOverruleStacksAndFrozenOnesNameTheRank) {
  Launch(3);
  std::uint64_t launched = 0;
  bool moves = true;
  counts = [&] {
    pb::CollectiveCounts result;
    result.set_mark(moves ? ++launched : launched);
    result.set_uneven(true);
    result.add_behind()->set_pid(101);
    return result;
  };
  Hold({waits, waits, waits});
  EXPECT_THAT(After(1h), IsEmpty());
  moves = false;
  EXPECT_THAT(After(7min), ElementsAre(HasSubstr("2 ranks wait for rank 1 on node1")));
}

TEST_F(Stall, TheTimeoutFailsItsCulprit) {
  common.set_supervised(true);
  terms().set_stall_timeout_ms(Duration(20min).count());
  Launch(2);
  Hold({waits, At("load")});
  EXPECT_THAT(After(1199s), ElementsAre(Not(HasSubstr("--stall-timeout"))));
  EXPECT_FALSE(task(0).stop);
  EXPECT_THAT(After(40s), ElementsAre(AllOf(StartsWith("--stall-timeout ends the attempt"),
                                            HasSubstr("    load  train.py:7"))));
  ObeyStops();
  EXPECT_EQ(task(0).exit_status, kExitStalled);
  EXPECT_EQ(report.first_failure().host(), "node1");
}

TEST_F(Stall, BelowALauncherItIsHeldAgainstTheWorkersHost) {
  Nodes(2, 2, 2);
  terms().set_stall_timeout_ms(Duration(1min).count());
  terms().set_max_restarts(1);
  JoinTasks(2);
  workers = 2;
  Hold({At("load"), waits});
  EXPECT_THAT(After(2min), ElementsAre(HasSubstr("for rank 1 on node0")));
  ObeyStops();
  ASSERT_EQ(Status().bench().suspects_size(), 1);
  EXPECT_EQ(Status().bench().suspects(0).host(), "node0");
}

TEST_F(Stall, IfAllHostsAreStuckTheTimeoutBlamesNone) {
  common.set_supervised(true);
  terms().set_stall_timeout_ms(Duration(1min).count());
  Launch(2);
  const pb::Stack blocked = At("load", pb::Stack::UNKNOWN, pb::Stack::BLOCKED);
  Hold({blocked, blocked});
  EXPECT_THAT(After(2min), ElementsAre(HasSubstr("ranks 0-1 on node[0-1] are blocked")));
  EXPECT_FALSE(report.first_failure().has_rank());
}

TEST_F(Stall, ARankThatTimesOutWaitingIsNotBlamed) {
  Launch(2);
  Hold({waits, At("load")});
  After(30min);
  EndTrainers(task(0), Exited(3, "Timed out waiting 1800000ms for recv operation to complete"));
  EndTrainers(task(1), Killed(SIGTERM));
  EXPECT_EQ(report.first_failure().rank(), 1);
  EXPECT_THAT(report.first_failure().traceback(), HasSubstr("load  train.py:7"));
  EXPECT_EQ(report.exit_status(), 3);
}

}  // namespace
}  // namespace sdrv::rendezvous
