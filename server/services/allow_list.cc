#include "server/services/allow_list.h"

#include <algorithm>
#include <mutex>
#include <system_error>
#include <thread>

#include "common/base/error.h"

namespace sdrv::server {

/// Lets a thread that the name service holds up find out that the server has gone.
struct AllowList::Lookup {
  std::mutex mutex;
  AllowList* owner;
};

AllowList::AllowList(EventLoop& loop, std::vector<Subnet> subnets,
                     std::vector<std::string> job_hosts)
    : loop_(loop), subnets_(std::move(subnets)), unresolved_(std::move(job_hosts)) {}

AllowList::~AllowList() {
  if (!lookup_) return;
  const std::scoped_lock lock(lookup_->mutex);
  lookup_->owner = nullptr;
}

AllowList::Verdict AllowList::Check(const IpAddress& peer, const IpAddress& local,
                                    EventLoop::Callback ask_again) {
  if (!subnets_.empty()) {
    const bool inside =
        std::ranges::any_of(subnets_, [&](const Subnet& net) { return net.Contains(peer); });
    return inside ? Verdict::kAllowed : Verdict::kRefused;
  }
  if (peer.is_loopback() || peer == local || job_addresses_.contains(peer)) {
    return Verdict::kAllowed;
  }
  if (unresolved_.empty() || answering_) return Verdict::kRefused;
  try {
    if (!lookup_) StartLookup();
  } catch (const std::system_error&) {
    return Verdict::kRefused;
  }
  waiting_.push_back(std::move(ask_again));
  return Verdict::kAskLater;
}

void AllowList::StartLookup() {
  auto lookup = std::make_shared<Lookup>();
  lookup->owner = this;
  std::thread([lookup, hosts = unresolved_] {
    std::set<IpAddress> addresses;
    std::vector<std::string> failed;
    for (const std::string& host : hosts) {
      try {
        for (const IpAddress& address : Resolve(host)) addresses.insert(address);
      } catch (const Error&) {
        failed.push_back(host);  // Its refusal will name the fix.
      }
    }
    const std::scoped_lock lock(lookup->mutex);
    if (AllowList* const owner = lookup->owner) {
      owner->loop_.Post([owner, addresses, failed] { owner->OnResolved(addresses, failed); });
    }
  }).detach();
  lookup_ = std::move(lookup);
}

void AllowList::OnResolved(std::set<IpAddress> addresses, std::vector<std::string> failed) {
  job_addresses_.merge(addresses);
  unresolved_ = std::move(failed);
  lookup_.reset();
  answering_ = true;
  for (const auto& ask_again : std::exchange(waiting_, {})) ask_again();
  answering_ = false;
}

}  // namespace sdrv::server
