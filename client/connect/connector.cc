#include "client/connect/connector.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/host_list.h"
#include "common/os/log.h"
#include "common/os/socket.h"

namespace sdrv::client {
namespace {

constexpr Duration kShortestLookupDelay = 200ms;
constexpr Duration kLongestLookupDelay = 5s;
/// A server may listen on another address of this host than loopback; its name tells which.
constexpr Duration kPatienceWithOwnName = 1s;
constexpr int kMaxSpawns = 5;

}  // namespace

Connector::Connector(const Options& options, const Plan& plan, const Environment& environment,
                     TokenSource& token, std::optional<SpawnedServer>& spawned)
    : options_(options),
      plan_(plan),
      environment_(environment),
      token_(token),
      spawned_(spawned),
      search_(plan.ports, plan.members, LoadNumber<std::uint32_t>(RandomBytes(4)), began_) {
  const std::string& host = plan.endpoint.host;
  if (const auto numeric = IpAddress::FromText(host)) {
    AddAddresses({*numeric}, began_);
  } else if (SameHost(host, OwnHostName()) || SameHost(host, plan.join.host())) {
    host_is_here_ = has_address_ = true;
    search_.AddAddress(IpAddress::Loopback(), began_);
    if (plan.endpoint.port != 0) next_lookup_ = began_;
  } else {
    next_lookup_ = began_;
  }
  // Nobody will start a server that is outside the launch, so its absence is news at once.
  reminder_.Start(began_, HostIsOutside() ? 500ms : kFirstReminder);
}

void Connector::AddAddresses(const std::vector<IpAddress>& addresses, TimePoint now) {
  // Every host is "localhost" to itself, but only the first may start the server.
  const bool is_first_host = plan_.join.host_index() == 0;
  for (const IpAddress& address : addresses) {
    host_is_here_ =
        host_is_here_ || (IsOwnAddress(address) && (is_first_host || !address.is_loopback()));
    search_.AddAddress(address, now);
    has_address_ = true;
  }
}

bool Connector::HostIsOutside() const {
  const auto& hosts = plan_.launch.hosts.names;
  if (host_is_here_ || plan_.members == 1 || hosts.size() == 1) return !host_is_here_;
  return !hosts.empty() && !IpAddress::FromText(plan_.endpoint.host) &&
         std::ranges::none_of(
             hosts, [&](const std::string& host) { return SameHost(host, plan_.endpoint.host); });
}

bool Connector::EndpointIsInherited() const {
  return environment_.Get("SDRV_RDZV") == plan_.endpoint.Text();
}

std::unique_ptr<Link> Connector::Step(TimePoint now) {
  if (now >= next_lookup_) {
    resolver_.emplace([&] { return ResolveToText(plan_.endpoint.host); });
    lookup_problem_ = "the name service has not answered";
    next_lookup_ = kNever;
  }
  if (plan_.endpoint.port == 0) ConsiderSpawning(now);
  while (const auto target = search_.TakeDue(now)) {
    const Search::Target& place = search_.targets()[*target];
    probes_[*target] = std::make_unique<Link>(place.address, place.port, plan_.hello, token_);
  }
  for (auto probe = probes_.begin(); probe != probes_.end();) {
    auto& [target, link] = *probe;
    const auto& failure = link->failure();
    if (!failure && link->established()) return std::move(link);
    if (failure) OnRejected(target, *failure, now);
    probe = failure ? probes_.erase(probe) : std::next(probe);
  }
  while (const auto target = search_.Overdue(now)) {
    probes_.erase(*target);
    OnRejected(*target, {Rejection::kStranger, "no answer"}, now);
  }
  if (plan_.endpoint.port != 0) ConsiderSpawning(now);
  if (reminder_.Fire(now) && !plan_.join.has_obstacle() && SpeaksWithoutServer(plan_)) {
    Logf(Level::kWarning, "world {}: still trying: {}", plan_.join.world_id(), Report());
  }
  return nullptr;
}

void Connector::AddTo(PollSet& poll_set) {
  for (const auto& [target, link] : probes_) {
    poll_set.Watch(link->fd(), link->events(), [probe = link.get()] { probe->OnReady(); });
  }
  if (resolver_) poll_set.Watch(resolver_->fd(), POLLIN, [this] { OnResolved(); });
  poll_set.WakeBy(std::min({search_.NextDeadline(), next_lookup_, reminder_.due()}));
}

void Connector::OnResolved() {
  const TimePoint now = Clock::now();
  try {
    if (resolver_) AddAddresses(AddressesFromText(resolver_->Await(0ms).value_or("")), now);
  } catch (const Error& error) {
    lookup_problem_ = error.what();
    // A scheduler's node names need not resolve, but a batch script runs on the first node.
    // A port that the user named may be another server's there, which would split the world.
    const auto guess = IpAddress::FromText(plan_.launch.launcher_address);
    const bool is_safe =
        plan_.endpoint.port == 0 || (environment_.Has("SDRV_RDZV_JOB") && EndpointIsInherited());
    if (guess && is_safe && !has_address_ && !HostIsOutside()) search_.AddAddress(*guess, now);
  }
  resolver_.reset();
  // A name may begin to resolve late, or move.
  next_lookup_ =
      now + std::clamp(Elapsed(began_, now) / 2, kShortestLookupDelay, kLongestLookupDelay);
}

void Connector::OnRejected(std::size_t target, const Rejection& rejection, TimePoint now) {
  const std::uint16_t port = search_.targets()[target].port;
  Logf(Level::kDebug, "{}: {}", Endpoint{search_.targets()[target].address.Text(), port}.Text(),
       rejection.reason);
  const bool named = port == plan_.endpoint.port;
  const bool nobody_spawns = options_.no_spawn || (plan_.members == 1 && !host_is_here_);
  // Two users may choose the same port and world id, but hardly share a job or a derived port.
  const bool meant_for_us =
      named ? rejection.same_user || (rejection.exclusive && !plan_.hello.job_key().empty())
            : rejection.exclusive;
  if ((rejection.kind >= Rejection::kWrongToken && meant_for_us) ||
      (rejection.kind >= Rejection::kOtherWorld && named && nobody_spawns)) {
    if (rejection.repeated && plan_.launch.managed) throw ReportedElsewhere{};
    Fail("world {}: {}", plan_.join.world_id(),
         token_.Explain(Endpoint{plan_.endpoint.host, port}.Text(), rejection));
  }
  search_.OnRejected(target, rejection, now);
}

void Connector::ConsiderSpawning(TimePoint now) {
  if (options_.no_spawn || !host_is_here_) return;
  if (plan_.endpoint.port != 0 &&
      (now < search_.FirstPortRuledOutAt() || (resolver_ && now < began_ + kPatienceWithOwnName))) {
    return;
  }
  auto server = SpawnServer(options_, plan_, environment_, token_);
  if (!server) return;
  if (++spawns_ > kMaxSpawns) Fail("sdrv-server keeps exiting; run it by hand to see why");
  search_.Expect(server->port, now);
  spawned_ = std::move(server);
}

std::string Connector::Report() const {
  const std::string& host = plan_.endpoint.host;
  if (!has_address_) {
    return fmt::format("no server on {}: {}; give --rdzv an address or a name that all nodes know",
                       host, lookup_problem_);
  }
  std::string advice = fmt::format(
      "check that a task or a server has started on {}, and that no firewall is in the way", host);
  if (search_.targets().front().address.is_loopback() && !host_is_here_) {
    advice = "each host is that to itself; give --rdzv a name that all nodes know";
  } else if (HostIsOutside()) {
    advice = fmt::format(
        "{} is outside this launch, so give --rdzv the port of an sdrv-server there, or one of the "
        "launch's hosts",
        host);
  } else if (options_.no_spawn) {
    advice = "start sdrv-server there, or leave out --no-spawn";
  } else if (!options_.rdzv && plan_.launch.managed && plan_.launch.hosts.names.empty()) {
    advice =
        "the launcher names no hosts, so this one is a guess; if no task runs there, give --rdzv a "
        "host that has one";
  }
  if (EndpointIsInherited()) {
    advice += "; if SDRV_RDZV is left over from a server that has gone, unset it";
  }
  return fmt::format("no server on {} ({}); {}", host, search_.Report(), advice);
}

bool SpeaksWithoutServer(const Plan& plan) {
  // The first tasks are on the server's host, and so the likeliest to be missing themselves.
  if (plan.launch.managed && plan.launch.index) return *plan.launch.index + 1 == plan.launch.size;
  static const Fd kVoice = TryClaim(plan.hello.claim() + "/voice");
  return kVoice || plan.join.log_is_terminal();
}

}  // namespace sdrv::client
