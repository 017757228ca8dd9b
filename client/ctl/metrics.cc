#include <algorithm>
#include <map>

#include "client/ctl/commands.h"
#include "client/ctl/names.h"
#include "client/ctl/servers.h"
#include "client/ctl/terminal.h"
#include "common/base/text.h"

namespace sdrv::ctl {
namespace {

std::string Label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char c : Printable(value)) {
    text += c == '\\' || c == '"' ? std::string{'\\', c} : std::string{c};
  }
  return text + '"';
}

/// Prometheus wants all of a metric's samples together, and each set of labels once.
class Exposition {
 public:
  void Set(const std::string& name, const char* help, const std::string& labels, double value) {
    Metric& metric = metrics_["sdrv_" + name];
    metric.help = help;
    metric.samples[labels] = value;
  }

  std::string Text() const {
    std::string text;
    for (const auto& [name, metric] : metrics_) {
      text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, metric.help,
                          name.ends_with("_total") ? "counter" : "gauge");
      for (const auto& [labels, value] : metric.samples) {
        text += fmt::format("{}{{{}}} {}\n", name, labels, value);
      }
    }
    return text;
  }

 private:
  struct Metric {
    const char* help = "";
    std::map<std::string, double> samples;
  };
  std::map<std::string, Metric> metrics_;
};

void AddServer(const pb::ServerStatus& status, const std::string& labels, Exposition& out) {
  const pb::Counters& counters = status.counters();
  const auto set = [&](const char* name, const char* help, auto value) {
    out.Set(name, help, labels, static_cast<double>(value));
  };
  set("start_time_seconds", "When the server started.", status.started_ms() / 1000);
  set("connections", "Open connections.", counters.connections());
  set("connections_dropped_total", "Connections closed for a peer's mistake.",
      counters.connections_dropped());
  set("worlds_created_total", "Worlds since the server started.", counters.worlds_created());
  set("store_keys", "Keys in all stores.", counters.store_keys());
  set("store_bytes", "Memory that the stores hold.", counters.store_bytes());
  set("store_requests_total", "c10d requests served.", counters.store_requests());
  for (const std::string& stage : StageNames()) {
    const auto count = std::ranges::count_if(
        status.worlds(), [&](const auto& world) { return Name(world.stage()) == stage; });
    out.Set("worlds", "Current and recent worlds.", labels + "," + Label("state", stage),
            static_cast<double>(count));
  }
}

void AddWorld(const pb::WorldStatus& world, const std::string& labels, Exposition& out) {
  out.Set("world_ranks", "The world's size.", labels, world.world_size());
  out.Set("world_ranks_joined", "Ranks that have joined.", labels, world.joined());
  out.Set("world_attempt", "The attempt, from 0.", labels, world.attempt());
  out.Set("world_failed", "1 if the latest attempt has a failure.", labels,
          world.has_first_failure() ? 1 : 0);
  const auto silent = std::ranges::count(world.hosts(), pb::STATE_SILENT, &pb::HostStatus::state);
  out.Set("world_silent_hosts", "Hosts whose heartbeats have stopped.", labels,
          static_cast<double>(silent));
  const bool is_stalled = IsCurrent(world) && world.has_stall();
  out.Set("world_stalled", "1 while the ranks make no progress.", labels, is_stalled ? 1 : 0);
  out.Set("world_stall_seconds", "The length of that stall.", labels,
          is_stalled ? static_cast<double>(UnixMillis() - world.stall().since_ms()) / 1000 : 0);
  if (world.released_ms() == 0) return;
  out.Set("world_assembly_seconds", "Time from the first join to the first start.", labels,
          static_cast<double>(world.released_ms() - world.created_ms()) / 1000);
}

}  // namespace

int Metrics(const Options& options) {
  Exposition exposition;
  for (const Reply& server : FindServers(options, true)) {
    const pb::ServerStatus& status = server.answer.status();
    const std::string labels = Label("endpoint", status.endpoint());
    AddServer(status, labels, exposition);
    for (const pb::WorldStatus& world : status.worlds()) {
      AddWorld(world, labels + "," + Label("world", world.id()), exposition);
    }
  }
  Print(exposition.Text());
  return 0;
}

}  // namespace sdrv::ctl
