#include <unistd.h>

#include <algorithm>
#include <map>

#include "client/ctl/commands.h"
#include "client/ctl/json.h"
#include "client/ctl/names.h"
#include "client/ctl/records.h"
#include "client/ctl/servers.h"
#include "client/ctl/status_view.h"
#include "common/base/text.h"
#include "common/state/state_directory.h"

// The commands that start from the state directory, and so work after a job has gone.
namespace sdrv::ctl {
namespace {

constexpr std::size_t kEndedWorldsListed = 20;

/// The recorded worlds, brought up to date by their servers where those still answer.
std::vector<Sighting> Survey(const Options& options, const std::string& job) {
  using Id = std::tuple<std::int64_t, std::string, std::uint64_t>;
  std::map<Id, Sighting> worlds;
  const auto note = [&](const pb::Record& server, const pb::WorldStatus& world, std::string state) {
    worlds[{server.started_ms(), server.endpoint(), world.serial()}] = {
        server.endpoint(), world.job_id().empty() ? server.job_id() : world.job_id(),
        std::move(state), world.serial() == 0 ? server.started_ms() : world.created_ms(), world};
  };
  for (const pb::Record& report : LoadRecords(options, kReportsFolder)) {
    note(report, report.world(), IsCurrent(report.world()) ? "dead" : Name(report.world().stage()));
  }
  const std::vector<pb::Record> servers = RecordedServers(options, job);
  const std::vector<Reply> replies = AskRecorded(options, servers, pb::Command());
  for (std::size_t i = 0; i < servers.size(); ++i) {
    const pb::Record& server = servers[i];
    if (const auto& error = replies[i].error; error && error->exit_status() != kExitNoServer) {
      // It lives, but has another token; its reports are all that we can know.
      for (auto& [id, sighting] : worlds) {
        if (std::get<0>(id) == server.started_ms()) sighting.state = Name(sighting.world.stage());
      }
      continue;
    }
    if (replies[i].error) {
      const auto next = worlds.lower_bound({server.started_ms(), server.endpoint(), 0});
      const bool has_reports =
          next != worlds.end() && std::get<0>(next->first) == server.started_ms();
      if (!has_reports) note(server, {}, "dead");
      continue;
    }
    const auto& live = replies[i].answer.status().worlds();
    for (const pb::WorldStatus& world : live) note(server, world, Name(world.stage()));
    if (std::ranges::none_of(live, IsCurrent)) note(server, {}, "idle");
  }

  std::vector<Sighting> sightings;
  for (auto& [id, sighting] : worlds) {
    if (job.empty() || sighting.job_id == job || sighting.world.id() == job) {
      sightings.push_back(std::move(sighting));
    }
  }
  std::ranges::stable_sort(sightings, {}, &Sighting::time_ms);
  return sightings;
}

std::string Narrate(const Sighting& sighting) {
  const pb::WorldStatus& world = sighting.world;
  std::vector<std::string> lines;
  if (sighting.state == "dead") {
    lines.push_back(fmt::format("its server, {}, ended while it was {}; what came after is unknown",
                                sighting.endpoint, Name(world.stage())));
  }
  lines.push_back(fmt::format("{} of {} ranks joined, on {}, from {}", world.joined(),
                              world.world_size(), Counted(world.host_count(), "host"),
                              FormatTime(world.created_ms())));
  if (world.released_ms() != 0) {
    lines.push_back("assembly took " +
                    FormatDuration(Duration(world.released_ms() - world.created_ms())));
  }
  if (world.ended_ms() != 0) {
    lines.push_back("ended after " +
                    FormatDuration(Duration(world.ended_ms() - world.created_ms())));
  }
  std::vector<std::string> slowest;
  for (const pb::HostStatus& host : world.slowest_hosts()) {
    slowest.push_back(
        fmt::format("{} (+{})", host.name(), FormatDuration(Duration(host.joined_after_ms()))));
  }
  if (!slowest.empty()) lines.push_back("slowest hosts: " + Join(slowest, ", "));
  for (std::string& trouble : Troubles(world)) lines.push_back(std::move(trouble));
  for (const std::string_view line : Split(world.first_failure().traceback(), "\n")) {
    lines.push_back(fmt::format("| {}", line));
  }
  if (!world.log_file().empty()) lines.push_back("log: " + world.log_file());

  std::string text = Printable(fmt::format("world {}: {}", world.id(), sighting.state)) + "\n";
  for (const std::string& line : lines) text += "  " + Printable(line) + "\n";
  return text;
}

}  // namespace

int List(const Options& options) {
  std::vector<Sighting> sightings = Survey(options, "");
  if (options.json) {
    Print(SightingsJson("jobs", sightings));
    return 0;
  }
  Table table({"JOB", "WORLD", "STATE", "RANKS", "STARTED", "SERVER"});
  for (std::size_t i = 0; i < sightings.size(); ++i) {
    const Sighting& sighting = sightings[i];
    const pb::WorldStatus& world = sighting.world;
    const bool ended = sighting.state == "dead" || !IsCurrent(world);
    if (ended && i + kEndedWorldsListed < sightings.size()) continue;
    table.Add({sighting.job_id, world.id(), sighting.state,
               world.serial() == 0 ? "" : fmt::format("{}/{}", world.joined(), world.world_size()),
               FormatTime(sighting.time_ms), sighting.endpoint});
  }
  Print(table.Render(Terminal::Detect(options.environment)));
  return 0;
}

int Report(const Options& options) {
  const std::string job = ChosenJob(options);
  std::vector<Sighting> sightings = Survey(options, job);
  std::erase_if(sightings, [&](const Sighting& sighting) {
    const bool elsewhere =
        options.rdzv && !sighting.endpoint.ends_with(fmt::format(":{}", options.rdzv->port));
    return sighting.world.serial() == 0 || elsewhere ||
           (!options.world.empty() && sighting.world.id() != options.world);
  });
  if (sightings.empty()) {
    Fail("there is no report{} in {}; sdrv-ctl list shows what there is",
         job.empty() ? "" : " of job " + job, StateDirectory(options.environment));
  }
  if (job.empty()) {
    // The latest job, or outside any, the latest world.
    const Sighting latest = sightings.back();
    std::erase_if(sightings, [&](const Sighting& other) {
      return other.job_id != latest.job_id ||
             (latest.job_id.empty() && other.world.id() != latest.world.id());
    });
  }
  std::vector<std::string> stories;
  for (Sighting& sighting : sightings) {
    // The path may be a guess at the scheduler's default.
    if (access(sighting.world.log_file().c_str(), F_OK) != 0) sighting.world.clear_log_file();
    stories.push_back(Narrate(sighting));
  }
  Print(options.json ? SightingsJson("worlds", sightings) : Join(stories, "\n"));
  return 0;
}

}  // namespace sdrv::ctl
