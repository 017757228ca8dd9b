#include "server/rendezvous/failures.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/host_list.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "common/wire/failure.h"
#include "server/rendezvous/attendance.h"

namespace sdrv::rendezvous {
namespace {

constexpr Duration kEvidenceWindow = 1s;
/// Consequences come in a wave, which gets one line.
constexpr Duration kConsequenceWindow = 5s;

bool BlamesAPeer(std::string_view error) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"closed by peer", "reset by peer",
                                              "remote process exited"},
      [&](std::string_view phrase) { return error.find(phrase) != std::string_view::npos; });
}

}  // namespace

void Failures::OnRankEnded(const Member& member, const pb::RankEnded& ended, TimePoint now) {
  const TimePoint when =
      now - Duration(std::min<std::uint64_t>(ended.error_age_ms(), kMaxDuration.count()));
  // One that we stopped is a suspect only if it had already raised an error by then.
  const bool failed_first =
      culprit_ && !announced_ && !ended.error().empty() && when < culprit_standing_.second;
  if (ended.stopped() ? !failed_first : !IsFailure(ended)) return;

  Suspicion suspicion = BlamesAPeer(ended.error()) ? Suspicion::kLikelyVictim : Suspicion::kPlain;
  // Collectives abort when a peer vanishes; no other signal is a consequence.
  if (!ended.stopped() && ended.has_signal() && ended.signal() != SIGABRT) {
    suspicion = Suspicion::kStrong;
  }
  pb::Failure failure = ToFailure(ended, member.host());
  failure.set_traceback(member.join.supervised() ? Abridged(ended.traceback(), kMaxTracebackBytes)
                                                 : "");
  Add(std::move(failure), suspicion, when, now);
}

void Failures::OnMemberLost(const Member& member, const std::string& how, TimePoint when,
                            TimePoint now) {
  pb::Failure failure;
  failure.set_rank(member.assignment.first_rank());
  failure.set_host(member.host());
  failure.set_pid(member.ranks.front().pid);
  failure.set_attempt(member.assignment.attempt());
  failure.set_reason(how);
  Add(std::move(failure), Suspicion::kStrong, when, now);
}

void Failures::OnOtherFailure(const std::string& reason, std::uint32_t attempt, TimePoint now) {
  Close();
  if (culprit_) return;
  culprit_.emplace();
  culprit_->set_reason(reason);
  culprit_->set_attempt(attempt);
  culprit_->set_time_ms(effects_.UnixMillis(now));
  announced_ = true;
}

void Failures::Add(pb::Failure failure, Suspicion suspicion, TimePoint when, TimePoint now) {
  failure.set_time_ms(effects_.UnixMillis(when));
  if (!culprit_) {
    culprit_ = std::move(failure);
    culprit_standing_ = {suspicion, when};
    announce_at_ = now + kEvidenceWindow;
    return;
  }
  if (!announced_ && std::pair(suspicion, when) < culprit_standing_) {
    std::swap(*culprit_, failure);
    culprit_standing_ = {suspicion, when};
  }
  later_.emplace_back(failure.rank(), failure.host());
  mention_later_at_ = std::min(mention_later_at_, now + kConsequenceWindow);
}

void Failures::Announce() {
  announce_at_ = kNever;
  if (!culprit_ || std::exchange(announced_, true)) return;
  log_.Say(pb::Notice::ERROR, "first failure: " + DescribeFailure(*culprit_),
           culprit_->traceback());
}

void Failures::MentionLater() {
  mention_later_at_ = kNever;
  std::vector<std::uint32_t> ranks;
  std::vector<std::string> hosts;
  for (; later_mentioned_ < later_.size(); ++later_mentioned_) {
    ranks.push_back(later_[later_mentioned_].first);
    hosts.push_back(later_[later_mentioned_].second);
  }
  if (ranks.empty()) return;
  log_.Say(pb::Notice::WARNING,
           RanksOnHosts(ranks, hosts) + " failed after that, likely as a consequence");
}

void Failures::Close() {
  Announce();
  MentionLater();
}

void Failures::Forget() {
  announce_at_ = mention_later_at_ = kNever;
  culprit_.reset();
  announced_ = false;
  later_.clear();
  later_mentioned_ = 0;
}

void Failures::OnTimer(TimePoint now) {
  if (now >= announce_at_) Announce();
  if (now >= mention_later_at_) MentionLater();
}

int Failures::exit_status() const { return culprit_ ? ExitStatusOf(*culprit_) : 0; }

std::string Failures::later_ranks() const {
  std::vector<std::uint32_t> ranks;
  ranks.reserve(later_.size());
  for (const auto& [rank, host] : later_) ranks.push_back(rank);
  std::ranges::sort(ranks);
  return FormatRanges(ranks);
}

}  // namespace sdrv::rendezvous
