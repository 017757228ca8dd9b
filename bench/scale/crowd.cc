#include "bench/scale/crowd.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>

#include "common/base/error.h"
#include "common/os/socket.h"

namespace sdrv::bench {
namespace {

/// Stays within the server's backlog: a dropped SYN would cost a second.
constexpr std::size_t kDiallingAtOnce = kAmpleBacklog;
/// connect() slows down once half the ports towards one address are taken.
constexpr std::size_t kLinesPerAddress = 4000;
constexpr Duration kPatience = 60s;

}  // namespace

IpAddress LoopbackFor(std::size_t index) {
  const std::string text = fmt::format("127.0.0.{}", 1 + (index / kLinesPerAddress));
  return IpAddress::FromText(text).value_or(IpAddress::Loopback());
}

Crowd::Crowd(std::uint16_t port, bool paced)
    : port_(port), paced_(paced), epoll_(epoll_create1(0)) {}

bool Crowd::Serve(Duration patience) {
  const std::size_t most = paced_ ? answered_ + kDiallingAtOnce : SIZE_MAX;
  while (dialled_ < std::min(most, lines_.size())) Dial(lines_[dialled_]);
  std::array<epoll_event, 256> events;
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(patience.count()));
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    Line& line = *static_cast<Line*>(event.data.ptr);
    line.blocked ? Send(line, "") : Receive(line);
  }
  return count != 0;
}

void Crowd::ServeOrFail() {
  if (!Serve(kPatience)) Fail("the server has stalled with {} callers answered", answered_);
}

void Crowd::Dial(Line& line) {
  line.socket = StartConnecting(LoopbackFor(dialled_++), port_);
  if (!line.socket) FailErrno("cannot connect");
  line.unsent = line.caller->Opening();
  Watch(EPOLL_CTL_ADD, line);
}

void Crowd::Watch(int operation, Line& line) {
  epoll_event event{.events = line.blocked ? EPOLLOUT : EPOLLIN, .data = {.ptr = &line}};
  if (epoll_ctl(epoll_.get(), operation, line.socket.get(), &event) != 0) FailErrno("epoll_ctl");
}

void Crowd::Send(Line& line, std::string_view bytes) {
  line.unsent += bytes;
  if (line.unsent.empty()) return;
  const ssize_t sent =
      send(line.socket.get(), line.unsent.data(), line.unsent.size(), MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN) FailErrno("cannot send");
  line.unsent.erase(0, std::max<ssize_t>(sent, 0));
  if (line.blocked == line.unsent.empty()) {
    line.blocked = !line.blocked;
    Watch(EPOLL_CTL_MOD, line);
  }
}

void Crowd::Receive(Line& line) {
  const ssize_t count = recv(line.socket.get(), input_.data(), input_.size(), 0);
  if (count <= 0) Fail("the server has closed a connection");
  if (!std::exchange(line.answered, true)) ++answered_;
  Send(line, line.caller->OnInput(std::string_view(input_.data(), count)));
}

}  // namespace sdrv::bench
