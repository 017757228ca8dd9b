// Loses servers, hosts and links under a running world, and sees that it has one leader.

#include "tests/unit/simulation/seeds.h"
#include "tests/unit/succession/node.h"

namespace sdrv::succession {
namespace {

class Story {
 public:
  Story(std::uint64_t seed, bool traced) : job_(seed, traced) {}

  void Play() {
    Launch();
    for (std::uint32_t i = dice().Between(1, 3); i > 0; --i) {
      job_.timeline.After(dice().UpTo(dice().Percent(10) ? 2s : kTimeOfFaults),
                          [this] { Inflict(); });
    }
    job_.on_roll_call = [this, ambushes = dice().Percent(30) ? 2 : 0](HostId host) mutable {
      if (ambushes == 0 || !dice().Percent(20)) return;
      --ambushes;
      job_.timeline.After(dice().UpTo(dice().Percent(50) ? 5ms : 500ms),
                          [this, host] { dice().Percent(60) ? KillServer(host) : KillHost(host); });
    };
    RunToEnd();
    for (HostId host = 0; host < job_.hosts; ++host) {
      Require(!nodes_[host].alive(), "node{} waits for ever", host);
    }
    Require(!MustFinish() || job_.finished(), "the world did not survive, though it could");
  }

  std::size_t takeovers() const { return job_.epochs.size() - job_.epochs.count(0); }
  bool has_outlived_first_host() const { return MustFinish() && lost_.contains(0); }

  // These serve a story that is written by hand.
  Job& job() { return job_; }

  void Launch() {
    const pb::Terms& terms = job_.terms;
    job_.timeline.Trace("job", fmt::format("{} hosts, nodes {}:{}, restarts {}, server store {}",
                                           job_.hosts, terms.min_nodes(), terms.max_nodes(),
                                           terms.max_restarts(), terms.server_store()));
    for (HostId host = 0; host < job_.hosts; ++host) {
      servers_.emplace_back(job_, host);
      nodes_.emplace_back(job_, servers_, nodes_, host);
    }
  }

  void RunToEnd() {
    job_.timeline.Run(3h, [this] { return std::ranges::none_of(nodes_, &Node::alive); });
  }

  void CutOff(const std::set<HostId>& side, Duration from, Duration until) {
    job_.only_servers_die = false;
    job_.timeline.After(from, [this, side, end = TimePoint() + until] {
      for (const HostId inside : side) {
        for (HostId other = 0; other < job_.hosts; ++other) {
          if (side.contains(other)) continue;
          job_.mesh.Cut(inside, other, end);
          job_.mesh.Cut(other, inside, end);
        }
      }
    });
  }

  void KillHostAt(HostId host, Duration time) {
    job_.timeline.After(time, [this, host] { KillHost(host); });
  }

 private:
  Dice& dice() { return job_.dice; }
  HostId AnyHost() { return dice().Between(0, job_.hosts - 1); }
  /// Mostly one that has a server.
  HostId Victim() {
    for (HostId host = 0; host < job_.hosts; ++host) {
      if (servers_[host].up() && !lost_.contains(host) && dice().Percent(70)) return host;
    }
    return AnyHost();
  }
  void Note(const std::string& fault, bool concerns_only_servers = false) {
    job_.timeline.Trace("fault", fault);
    // A world that has not quite started has no members to rebuild it from.
    is_excused_ = is_excused_ || job_.voters.size() < job_.hosts;
    job_.only_servers_die = job_.only_servers_die && concerns_only_servers && !is_excused_;
  }

  void Inflict() {
    const std::uint32_t kind = dice().Between(1, 100);
    if (kind <= 20) return KillServer(Victim());
    if (kind <= 45) return KillHost(Victim());
    if (kind <= 80) return Partition();
    Node& node = nodes_[AnyHost()];
    if (kind <= 85) {
      Note("a server is stopped");
      return servers_[Victim()].StopFor(dice().UpTo(40s));
    }
    Note("a connection is reset, or a trainer fails");
    if (kind <= 90 || !node.trains()) return node.ResetConnection();
    ++failures_;
    node.FailTrainer();
  }

  void KillServer(HostId host) {
    Note(fmt::format("server{} is killed", host), true);
    servers_[host].Crash();
  }

  void KillHost(HostId host) {
    Note(fmt::format("node{} dies", host));
    lost_.insert(host);
    for (HostId other = 0; other < job_.hosts; ++other) {
      job_.mesh.Cut(host, other, kNever);
      job_.mesh.Cut(other, host, kNever);
    }
    nodes_[host].Vanish();
    servers_[host].Crash();
  }

  /// Between any hosts and the rest, or a part of the rest; in both directions, or in one.
  void Partition() {
    std::set<HostId> side{Victim()};
    while (dice().Percent(35)) side.insert(AnyHost());
    const TimePoint until = dice().Percent(30) ? kNever : job_.timeline.now() + dice().UpTo(45s);
    const std::uint32_t directions = dice().Percent(60) ? 3 : dice().Between(1, 2);
    const bool is_ragged = dice().Percent(30);
    std::string cuts;
    for (const HostId inside : side) {
      for (HostId other = 0; other < job_.hosts; ++other) {
        if (side.contains(other) || (is_ragged && dice().Percent(40))) continue;
        if ((directions & 1U) != 0) job_.mesh.Cut(inside, other, until);
        if ((directions & 2U) != 0) job_.mesh.Cut(other, inside, until);
        cuts += fmt::format(" {}-{}", inside, other);
      }
    }
    Note(fmt::format("cuts{} in directions {} until {}", cuts, directions,
                     Elapsed({}, until).count()));
    if (until != kNever) return;
    lost_.insert(side.begin(), side.end());
    // If the server still hears of the trainers' errors, it takes them for the program's.
    if (directions != 3) ++failures_;
    // The server cannot know between which hosts that it hears the trainers have no way.
    is_excused_ = is_excused_ || is_ragged;
    for (Node& node : nodes_) node.CheckNetwork();
  }

  bool MustFinish() const {
    const auto needed = std::max(job_.terms.min_nodes(), job_.terms.world_size());
    std::set<HostId> lost = lost_;
    // Only the report can tell a member that has missed a start where the world may move to.
    for (const auto& [host, world] : job_.voters) {
      if (!job_.shares_state && job_.HasMissedStart(world)) lost.insert(host);
    }
    return !is_excused_ && failures_ <= job_.terms.max_restarts() &&
           job_.hosts - lost.size() >= needed && job_.HasMajorityWithout(lost);
  }

  Job job_;
  std::deque<HostServer> servers_;
  std::deque<Node> nodes_;
  std::set<HostId> lost_;
  std::uint32_t failures_ = 0;
  bool is_excused_ = false;
};

TEST(Succession, AWorldHasOneLeaderAndOutlivesIt) {
  std::uint64_t second_takeovers = 0;
  std::uint64_t survivors = 0;
  const std::uint64_t seeds = simulation::PlaySeeds<Story>([&](const Story& story) {
    second_takeovers += story.takeovers() > 1 ? 1 : 0;
    survivors += story.has_outlived_first_host() ? 1 : 0;
  });
  // Invariants hold trivially where nothing happens.
  EXPECT_GE(second_takeovers, seeds / 50);
  EXPECT_GE(survivors, seeds / 10);
}

/// For what the seeds tell only once in 100,000 times. Here a seed only varies the timing.
void ExpectToSurvive(HostId hosts, std::uint32_t min_nodes, std::uint32_t max_nodes,
                     const std::function<void(Story&)>& inflict) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    Story story(seed, false);
    Job& job = story.job();
    job.hosts = hosts;
    job.peers_hang = job.shares_state = true;
    job.terms.Clear();
    job.terms.set_min_nodes(min_nodes);
    job.terms.set_max_nodes(max_nodes);
    story.Launch();
    inflict(story);
    story.RunToEnd();
    EXPECT_TRUE(job.finished()) << "with seed " << seed;
  }
}

TEST(Succession, AStopCountsThatOnlyTheOldServersOwnMemberHasHeard) {
  ExpectToSurvive(4, 2, 4, [](Story& story) {
    story.CutOff({3}, 4s, 20s);
    story.CutOff({0}, 10s, 34s);
  });
}

TEST(Succession, MembersThatHaveMissedAStartFindItsSuccessors) {
  ExpectToSurvive(6, 3, 4, [](Story& story) {
    story.CutOff({1, 2, 3}, 2s, 70s);
    story.KillHostAt(0, 30s);
  });
}

}  // namespace
}  // namespace sdrv::succession
