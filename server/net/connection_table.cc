#include "server/net/connection_table.h"

#include <sys/epoll.h>

#include <algorithm>

#include "common/base/error.h"

namespace sdrv::server {
namespace {

/// How long connections may keep timers, signals and listeners waiting.
constexpr Duration kTimeSlice = 2ms;
/// Deadlines only clear away peers that stall, so they can be coarse.
constexpr Duration kSweepInterval = 1s;
constexpr std::size_t kEvictionBatch = 1024;

}  // namespace

ConnectionTable::ConnectionTable(EventLoop& loop, Warnings& warnings,
                                 EventLoop::Callback after_events)
    : loop_(loop),
      warnings_(warnings),
      after_events_(std::move(after_events)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      sweeper_(loop, [this] { Sweep(); }),
      cleanup_(loop, [this] { DestroyRetired(); }) {
  if (!epoll_) FailErrno("cannot create an epoll set");
  subscription_ = loop.WhileReadable(epoll_.get(), [this] { Serve(); });
}

ConnectionTable::~ConnectionTable() { SDRV_CHECK(connections_.empty()); }

void ConnectionTable::Adopt(Fd socket, const IpAddress& peer,
                            const ProtocolFactory& make_protocol) {
  const ConnectionId id = ++last_id_;
  Connection& connection =
      connections_.try_emplace(id, *this, id, std::move(socket), peer).first->second;
  connection.protocol_ = make_protocol(connection);
  connection.UpdateWatch();
}

Connection* ConnectionTable::Find(ConnectionId id) {
  const auto found = connections_.find(id);
  if (found == connections_.end() || found->second.state_ == Connection::State::kClosed) {
    return nullptr;
  }
  return &found->second;
}

void ConnectionTable::EvictMute() {
  std::vector<ConnectionId> mute;
  for (const auto& [id, connection] : connections_) {
    if (!connection.has_spoken_ && id <= mute_until_id_) mute.push_back(id);
  }
  // The rest have had no time to speak, and get it until the next call.
  mute_until_id_ = last_id_;
  std::ranges::sort(mute);
  mute.resize(std::min(mute.size(), kEvictionBatch));
  for (const ConnectionId id : mute) {
    connections_.at(id).Drop("it never spoke, and descriptors have run out");
  }
}

void ConnectionTable::CloseAll() {
  for (auto& [id, connection] : connections_) connection.Close();
  DestroyRetired();
}

void ConnectionTable::Serve() {
  std::array<epoll_event, 256> events;
  const TimePoint end = Clock::now() + kTimeSlice;
  serving_ = true;
  do {
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
    if (count <= 0) break;
    for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(count))) {
      static_cast<Connection*>(event.data.ptr)->OnReady();
    }
    DestroyRetired();
  } while (Clock::now() < end);
  serving_ = false;
}

void ConnectionTable::Sweep() {
  const TimePoint now = Clock::now();
  TimePoint next = kNever;
  for (auto& [id, connection] : connections_) {
    if (connection.deadline_ > now) {
      next = std::min(next, connection.deadline_);
    } else if (connection.state_ == Connection::State::kOpen) {
      connection.Drop("it did not finish its handshake in time");
    } else {
      connection.Close();
    }
  }
  sweeper_.CallBy(std::max(next, now + kSweepInterval));
}

void ConnectionTable::DestroyRetired() {
  // A protocol's destructor may close further connections.
  while (!retired_.empty()) {
    const ConnectionId id = retired_.back();
    retired_.pop_back();
    const auto doomed = connections_.extract(id);
  }
  after_events_();
}

void ConnectionTable::Watch(Connection& connection, std::uint32_t events) {
  if (events == connection.watched_events_) return;
  int operation = connection.watched_events_ == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (events == 0) operation = EPOLL_CTL_DEL;  // Else a hang-up would still be reported.
  epoll_event event{.events = events, .data = {.ptr = &connection}};
  connection.watched_events_ = events;
  if (epoll_ctl(epoll_.get(), operation, connection.socket_.get(), &event) != 0) {
    connection.Drop("epoll cannot watch it: " + ErrnoText(errno));
  }
}

void ConnectionTable::Retire(ConnectionId id) {
  retired_.push_back(id);
  if (!serving_) cleanup_.CallBy(Clock::now());
}

void ConnectionTable::NoteDropped(const IpAddress& peer, std::string_view reason) {
  ++dropped_;
  warnings_.Add(fmt::format("closed a connection from {}: {}", peer.Text(), reason));
}

}  // namespace sdrv::server
