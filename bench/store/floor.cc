// The least that an epoll server can do: read each request, and answer with as many bytes as it
// asks for. What a store spends beyond this is its own doing. Prints its port.

#include "bench/store/floor.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <span>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/error.h"
#include "common/cli/guarded_main.h"
#include "common/os/socket.h"

namespace sdrv::bench {
namespace {

class Floor {
 public:
  Floor() {
    Listen(listener_);
    Watch(EPOLL_CTL_ADD, listener_.get(), EPOLLIN);
    fmt::print("{}\n", LocalPort(listener_));
    std::fflush(stdout);
  }

  [[noreturn]] void Run() {
    std::array<epoll_event, 256> events{};
    while (true) {
      const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        event.data.fd == listener_.get() ? Accept() : Serve(event.data.fd);
      }
    }
  }

 private:
  struct Peer {
    FloorHeader left;
    bool blocked = false;
  };

  void Watch(int operation, int fd, std::uint32_t events) {
    epoll_event event{.events = events, .data = {.fd = fd}};
    if (epoll_ctl(epoll_.get(), operation, fd, &event) != 0) FailErrno("epoll_ctl");
  }

  void Accept() {
    for (int fd = 0; (fd = accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK)) >= 0;) {
      peers_.resize(std::max<std::size_t>(peers_.size(), fd + 1));
      peers_[fd] = {};
      Watch(EPOLL_CTL_ADD, fd, EPOLLIN);
    }
  }

  void Serve(int fd) {
    auto& [left, blocked] = peers_[fd];
    if (!blocked) {
      const ssize_t count = recv(fd, input_.data(), input_.size(), 0);
      if (count <= 0) {
        close(fd);
        return;
      }
      if (left.request_bytes == 0) left = LoadNumber<FloorHeader>(input_);
      left.request_bytes -= count;
      if (left.request_bytes > 0) return;
    }
    const ssize_t sent = send(
        fd, filler_.data(), std::min<std::size_t>(left.reply_bytes, filler_.size()), MSG_NOSIGNAL);
    left.reply_bytes -= std::max<ssize_t>(sent, 0);
    if (blocked != (left.reply_bytes > 0)) {
      blocked = !blocked;
      Watch(EPOLL_CTL_MOD, fd, blocked ? EPOLLOUT : EPOLLIN);
    }
  }

  Fd epoll_{epoll_create1(0)};
  Fd listener_ = ReserveFreePort(IpAddress(), std::nullopt);
  std::string input_ = std::string(256U << 10U, '\0');
  std::string filler_ = std::string(2U << 20U, 'x');
  std::vector<Peer> peers_;  // By descriptor.
};

}  // namespace
}  // namespace sdrv::bench

int main(int argc, char** argv) {
  return sdrv::GuardedMain([](int, char**) -> int { sdrv::bench::Floor().Run(); }, argc, argv);
}
