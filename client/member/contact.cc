#include "client/member/contact.h"

#include <algorithm>

#include "common/wire/timing.h"

namespace sdrv::client {
namespace {

constexpr Duration kTimeForLastLook = 250ms;

}  // namespace

void Contact::OnConnected(TimePoint now) {
  last_heard_ = now;
  unanswered_ = 0;
  next_heartbeat_ = now + interval_;
}

void Contact::OnHeard(TimePoint now) {
  last_heard_ = now;
  unanswered_ = 0;
  lost_at_ = refused_at_ = ended_at_ = kNever;
}

void Contact::SetInterval(Duration interval, TimePoint now) {
  interval_ = std::clamp(interval, 10ms, kMaxDuration);
  next_heartbeat_ = std::min(next_heartbeat_, now + interval_);
}

void Contact::OnDisconnected(bool closed, TimePoint now) {
  next_heartbeat_ = kNever;
  closed_ = closed;
  lost_at_ = std::min(lost_at_, now);
}

bool Contact::OnRefused(TimePoint now) {
  if (refused_at_ == kNever) {
    refused_at_ = now;
    return true;
  }
  // A firewall that resets a connection may also refuse new ones for a while.
  const Duration patience = std::max(kTimeToReturn, closed_ ? 0ms : interval_ * kMissedHeartbeats);
  if (now < refused_at_ + patience || ended_at_ != kNever) return false;
  // The first refusal may have been a firewall's, and the server have ended only since.
  ended_at_ = now + kTimeForLastLook;
  return true;
}

void Contact::Abandon(TimePoint now) {
  OnDisconnected(true, now);
  ended_at_ = now;
  abandoned_ = true;
}

int Contact::TakeHeartbeat(TimePoint now) {
  if (now < next_heartbeat_) return -1;
  next_heartbeat_ = now + interval_;
  return unanswered_++;
}

}  // namespace sdrv::client
