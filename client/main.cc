#include "client/briefing.h"
#include "client/command.h"
#include "client/dry_run.h"
#include "client/session.h"
#include "client/trainers/supervisor.h"
#include "client/trainers/watcher.h"
#include "common/error.h"
#include "common/text.h"

namespace sdrv::client {
namespace {

/// Finds what would stop this member's trainers. It may concern this host alone, so it is not
/// thrown but taken to the server, lest the other hosts wait for us.
std::optional<pb::Obstacle> CheckThisHost(const Options& options, const Environment& environment,
                                          Plan& plan, const Briefing& briefing,
                                          Trainer& rehearsal) {
  try {
    if (!options.iface.empty()) {
      plan.join.set_chosen_address(InterfaceAddress(options.iface).Bytes());
    }
    rehearsal = briefing.Rehearse();
    if (!options.log_dir.empty() && !options.dry_run) {
      Naming("--log-dir", [&] {
        MakeDirectories(WorldLogDirectory(options.log_dir, plan.join.world_id()), 0777);
      });
    }
  } catch (const Error& error) {
    if (plan.members == 1 || options.dry_run) throw;
    pb::Obstacle obstacle;
    obstacle.set_exit_status(static_cast<std::uint32_t>(error.exit_status()));
    obstacle.set_reason(ValidUtf8(error.what()));
    return obstacle;
  }
  const bool program_is_known =
      !options.command.empty() && options.command[0] == rehearsal.command[0];
  return program_is_known ? FindObstacle(options.command[0], environment) : std::nullopt;
}

/// The tasks of a launch have the same flags, so one of them is enough to say what is wrong.
std::optional<Options> ParseOptionsOnce(int argc, char** argv, const Environment& environment) {
  try {
    return ParseOptions({argv + 1, argv + argc}, environment);
  } catch (const Error&) {
    Clues clues(environment);
    const Launch launch = DetectLaunch(clues);
    if (launch.managed && launch.index > 0U) _exit(kExitUsage);
    throw;
  }
}

int Main(int argc, char** argv) {
  const Environment environment = Environment::OfThisProcess();
  const auto options = ParseOptionsOnce(argc, argv, environment);
  if (!options) return 0;
  ConfigureLog(options->log);

  Plan plan = MakePlan(*options, environment);
  Briefing briefing(*options, plan, environment);
  Trainer rehearsal;
  if (auto obstacle = CheckThisHost(*options, environment, plan, briefing, rehearsal)) {
    if (plan.members == 1 && !options->dry_run) {
      throw Error(static_cast<int>(obstacle->exit_status()), obstacle->reason());
    }
    *plan.join.mutable_obstacle() = *std::move(obstacle);
  }
  if (options->dry_run) {
    WriteAll(STDOUT_FILENO, DescribePlan(*options, plan, environment, rehearsal));
    return static_cast<int>(plan.join.obstacle().exit_status());
  }

  if (plan.join.supervised()) {
    Supervisor supervisor(*options, plan.join.world_id());
    return Session(*options, plan, environment, briefing, supervisor).Run();
  }
  Watcher watcher;
  return Session(*options, plan, environment, briefing, watcher).Run();
}

}  // namespace
}  // namespace sdrv::client

int main(int argc, char** argv) { return sdrv::GuardedMain(sdrv::client::Main, argc, argv); }
