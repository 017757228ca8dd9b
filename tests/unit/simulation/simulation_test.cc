// Drives the real server and client state machines through seeded faults.

#include "tests/unit/simulation/election.h"
#include "tests/unit/simulation/run.h"
#include "tests/unit/simulation/seeds.h"

namespace sdrv::simulation {
namespace {

// Invariants hold trivially where nothing happens, so each test also counts what did.

TEST(Simulation, WorldsKeepEveryInvariant) {
  std::uint64_t starts = 0;
  std::uint64_t restarts = 0;
  std::uint64_t survivors = 0;
  std::uint64_t bad_hosts = 0;
  std::uint64_t bad_programs = 0;
  const std::uint64_t seeds = PlaySeeds<simulation::Run>([&](const simulation::Run& run) {
    starts += run.referee().starts();
    restarts += run.referee().restarts();
    survivors += run.survivors();
    bad_hosts += run.referee().bad_hosts_survived();
    bad_programs += run.referee().has_blamed_program() ? 1 : 0;
  });
  EXPECT_GE(starts, seeds / 2);
  EXPECT_GE(restarts, seeds / 20);
  EXPECT_GE(survivors, seeds / 4);
  EXPECT_GE(bad_hosts, seeds / 100);
  EXPECT_GE(bad_programs, seeds / 500);
}

TEST(Simulation, AllMembersFindTheOneServerOfTheirWorld) {
  std::uint64_t contested = 0;
  const std::uint64_t seeds = PlaySeeds<Election>(
      [&](const Election& election) { contested += election.rivalries() > 0 ? 1 : 0; });
  EXPECT_GE(contested, seeds / 100);
}

}  // namespace
}  // namespace sdrv::simulation
