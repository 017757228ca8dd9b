#include "client/connect/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/text.h"

namespace sdrv::client {
namespace {

constexpr Duration kStagger = 50ms;
constexpr Duration kLongestDelay = 4s;
/// TCP repeats what was lost ever more slowly, so a longer probe would be late to see a partition
/// end, or a full backlog drain.
constexpr Duration kTimeToReachListener = 3s;
constexpr Duration kPatienceInQueue = 30s;
/// A probe does not notice that its host has rebooted, and a running world is in more of a hurry.
constexpr Duration kPatienceInQueueAgain = 5s;
/// A handshake's time on a server that gets a hundredth of a core.
constexpr Duration kPatiencePerMember = 10ms;
/// A listener that says nothing for this long does not keep a server from starting.
constexpr Duration kPatienceWithFirstPort = 1s;
constexpr std::size_t kMaxAddresses = 8;
constexpr const char* kSilentListener = "connected, but no answer";

}  // namespace

Search::Search(std::vector<std::uint16_t> ports, std::uint32_t members, std::uint32_t seed,
               TimePoint now)
    : ports_(std::move(ports)),
      shortest_delay_(1 + (members / 50)),
      queue_time_(members * kPatiencePerMember),
      patience_in_queue_(std::max(kPatienceInQueue, queue_time_)),
      random_(seed),
      began_(now) {}

Search Search::Again(const IpAddress& address, std::vector<std::uint16_t> ports,
                     std::uint32_t members, std::uint32_t seed, TimePoint now) {
  Search search(std::move(ports), members, seed, now);
  // A host whose server has ended gets about a thousand knocks a second at most.
  search.longest_eager_delay_ = std::max(search.longest_eager_delay_, Duration(members));
  search.patience_in_queue_ = std::max(kPatienceInQueueAgain, search.queue_time_);
  search.AddAddress(address, now);
  return search;
}

void Search::AddAddress(const IpAddress& address, TimePoint now) {
  const std::size_t known = targets_.size() / ports_.size();
  if (known == kMaxAddresses || std::ranges::count(targets_, address, &Target::address) > 0) return;
  // The resolver's first answer gets a head start, so that members agree on one network.
  TimePoint due = now + (known == 0 ? 0ms : kStagger);
  for (const std::uint16_t port : ports_) {
    targets_.push_back({.address = address, .port = port, .due = due});
    due += std::max(kStagger, 4 * shortest_delay_);
  }
}

std::optional<std::size_t> Search::TakeDue(TimePoint now) {
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    Target& target = targets_[i];
    if (target.probing || now < target.due) continue;
    target.probing = true;
    target.first_probe = std::min(target.first_probe, now);
    target.due = now + kTimeToReachListener;
    return i;
  }
  return std::nullopt;
}

std::optional<std::size_t> Search::Overdue(TimePoint now) const {
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    if (targets_[i].probing && now >= targets_[i].due) return i;
  }
  return std::nullopt;
}

std::optional<std::uint16_t> Search::LikeliestPort() const {
  if (ports_.size() == 1) return ports_.front();
  for (const std::uint16_t port : ports_) {
    const auto is_held = [&](const Target& target) {
      return target.port == port && target.answer && target.answer->kind != Rejection::kUnreachable;
    };
    if (std::ranges::none_of(targets_, is_held)) return port;
  }
  return std::nullopt;
}

bool Search::OnOverdue(std::size_t target, bool has_reached_listener, TimePoint now) {
  Target& slow = targets_[target];
  Rejection silence{Rejection::kStranger, has_reached_listener ? kSilentListener : "no answer"};
  slow.queues_until = std::min(slow.queues_until, now + patience_in_queue_);
  if (!has_reached_listener || now >= slow.queues_until) {
    OnRejected(target, std::move(silence), now);
    return true;
  }
  slow.due = std::min(now + kTimeToReachListener, slow.queues_until);
  // It may as well be a stranger, so the search goes on at the next port.
  const auto likeliest_before = LikeliestPort();
  slow.answer = std::move(silence);
  if (const auto next = LikeliestPort(); next && next != likeliest_before) Expect(*next, now);
  return false;
}

void Search::OnRejected(std::size_t target, Rejection rejection, TimePoint now) {
  const auto likeliest_before = LikeliestPort();
  Target& rejected = targets_[target];
  rejected.probing = false;
  rejected.queues_until = kNever;
  rejected.answer = std::move(rejection);
  const auto likeliest = LikeliestPort();

  const Duration spent = Elapsed(began_, now);
  // While thousands queue for a server, their knocks at its host's other ports only take its time.
  const bool is_elsewhere = rejected.answer->port_is_closed && has_silent_listener();
  const Duration rest = is_elsewhere ? queue_time_ : 0ms;
  const Duration delay = rejected.port == likeliest
                             ? std::min(spent / 4, std::max(longest_eager_delay_, rest))
                             : std::clamp(spent, kStagger, std::max(kLongestDelay, rest));
  const std::chrono::microseconds longest = std::max(delay, shortest_delay_);
  rejected.due = now + (longest / 2) + (longest * (random_() % 512) / 1024);

  if (likeliest && likeliest != likeliest_before) Expect(*likeliest, now);
}

void Search::Expect(std::uint16_t port, TimePoint now) {
  for (Target& target : targets_) {
    if (target.port == port && !target.probing) target.due = now;
  }
}

void Search::RenewProbes(TimePoint now) {
  for (Target& target : targets_) {
    if (target.probing) target.due = std::max(target.due, now + kTimeToReachListener);
  }
}

TimePoint Search::NextDeadline() const {
  return targets_.empty() ? kNever : std::ranges::min_element(targets_, {}, &Target::due)->due;
}

bool Search::has_silent_listener() const {
  return std::ranges::any_of(targets_, [](const Target& target) {
    return target.answer && target.answer->reason == kSilentListener;
  });
}

TimePoint Search::FirstPortRuledOutAt() const {
  TimePoint ruled_out = targets_.empty() ? kNever : began_;
  for (const Target& target : targets_) {
    if (target.port != ports_.front() || target.answer) continue;
    ruled_out =
        std::max(ruled_out, target.probing ? target.first_probe + kPatienceWithFirstPort : kNever);
  }
  return ruled_out;
}

std::string Search::Report() const {
  std::vector<std::pair<std::string, std::vector<std::string>>> ports_by_answer;
  for (const std::uint16_t port : ports_) {
    // Of a port's addresses, the one that got furthest says the most.
    const Rejection* best = nullptr;
    for (const Target& target : targets_) {
      if (target.port == port && target.answer &&
          (best == nullptr || target.answer->kind > best->kind)) {
        best = &*target.answer;
      }
    }
    const std::string answer = best != nullptr ? best->reason : "no answer";
    auto group =
        std::ranges::find(ports_by_answer, answer, [](const auto& item) { return item.first; });
    if (group == ports_by_answer.end()) group = ports_by_answer.insert(group, {answer, {}});
    group->second.push_back(std::to_string(port));
  }
  std::vector<std::string> parts;
  parts.reserve(ports_by_answer.size());
  for (const auto& [answer, ports] : ports_by_answer) {
    parts.push_back(
        fmt::format("port{} {}: {}", ports.size() > 1 ? "s" : "", Join(ports, ","), answer));
  }
  return Join(parts, "; ");
}

}  // namespace sdrv::client
