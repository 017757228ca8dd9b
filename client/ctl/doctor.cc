#include <sys/resource.h>

#include <algorithm>

#include "client/ctl/commands.h"
#include "client/ctl/json.h"
#include "client/ctl/terminal.h"
#include "client/host/devices.h"
#include "client/host/network.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/launchers/launcher.h"
#include "common/os/address.h"
#include "common/os/forked_call.h"
#include "common/os/socket.h"
#include "common/state/state_directory.h"

namespace sdrv::ctl {
namespace {

constexpr const char* kOk = "ok";
constexpr const char* kWarning = "warning";
constexpr const char* kProblem = "problem";

/// Runs `work` with a deadline; a failure of either kind is thrown.
std::string Patiently(const Options& options, const std::string& what,
                      const std::function<std::string()>& work) {
  auto result = ForkedCall(work).Await(options.patience());
  if (!result) Fail("{} took over {}", what, FormatDuration(options.patience()));
  return *std::move(result);
}

Finding CheckName(const Options& options, const char* check, const std::string& host,
                  const char* severity, const char* fix) {
  try {
    const std::string text = Patiently(options, "resolving " + host, [&] {
      return host == OwnHostName() ? ResolveToText(host)
                                   : ResolveJobHost(options.environment, host);
    });
    const std::string detail = fmt::format("{} is {}", host, Trim(text));
    if (!AddressesFromText(text).front().is_loopback()) return {check, kOk, detail};
    return {check, severity, detail + ", which is loopback", fix};
  } catch (const Error& error) {
    return {check, severity, error.what(), fix};
  }
}

Finding CheckInterfaces(const Options& options) {
  if (std::string missing = client::FindMissingInterface(options.environment); !missing.empty()) {
    return {"interfaces", kWarning, std::move(missing),
            "correct that, or give sdrv-client --iface"};
  }
  std::vector<std::string> found;
  for (const Interface& interface : ListInterfaces()) {
    if (!interface.address.is_loopback()) {
      found.push_back(interface.name + " " + interface.address.Text());
    }
  }
  if (!found.empty()) return {"interfaces", kOk, Join(found, ", ")};
  return {"interfaces", kWarning, "only loopback is up",
          "bring up a network, or launch on this host alone"};
}

Finding CheckDescriptors(const Launch& launch) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const std::string detail = fmt::format("the hard limit is {}", limit.rlim_max);
  const rlim_t needed = (2 * rlim_t{launch.size.value_or(0)}) + 32;
  if (limit.rlim_max >= std::max<rlim_t>(needed, 4096)) return {"descriptors", kOk, detail};
  return {"descriptors", limit.rlim_max < needed ? kProblem : kWarning,
          detail + ", and a server needs up to two for each rank",
          "ask for a higher ulimit -Hn, or start one task per node with --nproc-per-node"};
}

Finding CheckBacklog() {
  const auto limit = ListenBacklogLimit();
  if (!limit) return {"somaxconn", kOk, "it cannot be read here"};
  const std::string detail = fmt::format("net.core.somaxconn is {}", *limit);
  if (*limit >= kAmpleBacklog) return {"somaxconn", kOk, detail};
  return {"somaxconn", kWarning, detail + ", so large worlds assemble slowly",
          "ask for sysctl net.core.somaxconn=4096"};
}

Finding CheckStateDirectory(const Options& options) {
  const bool has_token = !Patiently(options, "reading " + options.token.file, [&] {
                            return GivenToken(options.token, options.environment) ? "given" : "";
                          }).empty();
  try {
    const std::string directory = StateDirectory(options.environment);
    Patiently(options, "writing to " + directory, [&] {
      MakeDirectories(directory, 0700);
      const std::string probe = directory + "/doctor-" + Hex(RandomBytes(6));
      PublishFile(probe, "probe", 0600, IfExists::kReplace);
      unlink(probe.c_str());
      return "";
    });
    if (has_token) return {"state directory", kOk, directory + " is writable"};
    const std::string key = Patiently(options, "reading " + UserKeyPath(options.environment),
                                      [&] { return ReadOrCreateUserKey(options.environment); });
    // The fingerprint lets two hosts' lines be compared, and gives nothing away.
    return {"state directory", kOk,
            fmt::format("{} is writable; its key is {:.8}, which all hosts must share", directory,
                        Fingerprint({"doctor", key}))};
  } catch (const Error& error) {
    return {
        "state directory", has_token ? kWarning : kProblem, error.what(),
        "set SDRV_STATE_DIR to a writable directory that all nodes share, or export SDRV_TOKEN"};
  }
}

Finding CheckGpus(const Options& options, const Launch& launch) {
  const std::vector<std::string> gpus = client::VisibleGpus(options.environment);
  if (gpus.empty()) return {"gpu binding", kOk, "no GPU is visible"};
  const std::string detail = "this task sees GPU " + Join(gpus, ",");
  const std::uint32_t tasks = launch.tasks_on_host.value_or(1);
  if (gpus.size() >= tasks) return {"gpu binding", kOk, detail};
  if (launch.gpus_on_host < tasks) {
    return {"gpu binding", kWarning, fmt::format("{}, and the host has {} tasks", detail, tasks),
            "ask for a GPU for each task"};
  }
  return {"gpu binding", kWarning,
          fmt::format("{} of the host's {}, so device LOCAL_RANK may not exist", detail,
                      launch.gpus_on_host),
          "use sdrv-client --gpus node or --gpus own, or srun --gpu-bind=none"};
}

}  // namespace

int Doctor(const Options& options) {
  LauncherVariables variables(options.environment);
  const Launch launch = DetectLaunch(variables);
  const std::string host = OwnHostName();
  std::vector<Finding> findings{CheckName(
      options, "name resolution", host, kWarning,
      "sdrv-client sets GLOO_SOCKET_IFNAME for you; without it, set that or mend /etc/hosts")};
  if (const auto& hosts = launch.hosts.names;
      hosts.size() > 1 && hosts.front() != launch.host && hosts.front() != host) {
    findings.push_back(CheckName(options, "first host", hosts.front(), kProblem,
                                 "give sdrv-client --rdzv that host's address"));
  }
  findings.insert(findings.end(),
                  {CheckInterfaces(options), CheckDescriptors(launch), CheckBacklog(),
                   CheckStateDirectory(options), CheckGpus(options, launch)});

  // Under srun many of these share one log, so each line names its host.
  std::string text;
  const Terminal terminal = Terminal::Detect(options.environment);
  for (const Finding& finding : findings) {
    const Color trouble = finding.result == kWarning ? Color::kYellow : Color::kRed;
    text += fmt::format("{}  {}  {}\n", Printable(host),
                        terminal.Paint(finding.result == kOk ? Color::kGreen : trouble,
                                       fmt::format("{:7}", finding.result)),
                        Printable(fmt::format("{:15}  {}{}", finding.check, finding.detail,
                                              finding.fix.empty() ? "" : "; fix: " + finding.fix)));
  }
  Print(options.json ? FindingsJson(host, findings) : text);
  return std::ranges::count(findings, kProblem, &Finding::result) > 0 ? kExitFailure : 0;
}

}  // namespace sdrv::ctl
