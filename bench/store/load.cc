// Plays a workload's clients against a store on loopback and checks every byte that comes back.
// Prints the number of round trips.

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "bench/store/floor.h"
#include "bench/store/workloads.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/cli/guarded_main.h"
#include "common/os/socket.h"
#include "common/wire/c10d.h"

namespace sdrv::bench {
namespace {

/// Stays below any server's backlog: a dropped SYN would cost a second.
constexpr std::size_t kConnectingAtOnce = 128;
/// connect() slows down once half the ports towards one address are taken.
constexpr std::size_t kClientsPerAddress = 4000;
constexpr int kPatienceMillis = 60'000;

class Load {
 public:
  /// The floor is sent a FloorHeader, and only the length of its replies means anything.
  Load(Workload workload, std::uint16_t port, bool floor)
      : workload_(std::move(workload)), port_(port), floor_(floor) {
    clients_.reserve(workload_.clients);
  }

  std::size_t Run() {
    std::array<epoll_event, 256> events{};
    while (finished_ < workload_.clients) {
      while (clients_.size() < std::min(greeted_ + kConnectingAtOnce, workload_.clients)) Connect();
      const int count = epoll_wait(epoll_.get(), events.data(), events.size(), kPatienceMillis);
      if (count == 0) Fail("the server has stalled with {} clients finished", finished_);
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        Client& client = clients_[event.data.u64];
        client.blocked ? Send(client) : Receive(client);
      }
    }
    return workload_.clients * (workload_.steps + 1);
  }

 private:
  struct Client {
    std::size_t index = 0;
    Fd socket;
    RoundTrip left;
    std::size_t steps_begun = 0;
    bool header_sent = false;
    bool blocked = true;
  };

  void Connect() {
    const auto address =
        IpAddress::FromText(fmt::format("127.0.0.{}", 1 + (clients_.size() / kClientsPerAddress)));
    Fd socket = StartConnecting(address.value_or(IpAddress::Loopback()), port_);
    if (!socket) FailErrno("cannot connect");
    clients_.push_back({clients_.size(), std::move(socket), {greeting_, kNonce}});
    Watch(EPOLL_CTL_ADD, clients_.back());
  }

  void Watch(int operation, const Client& client) {
    epoll_event event{.events = client.blocked ? EPOLLOUT : EPOLLIN, .data = {.u64 = client.index}};
    if (epoll_ctl(epoll_.get(), operation, client.socket.get(), &event) != 0) {
      FailErrno("epoll_ctl");
    }
  }

  void Send(Client& client) {
    std::string_view& request = client.left.request;
    // Every server gets two slices, so that this side costs the same for all.
    FloorHeader header{static_cast<std::uint32_t>(request.size()),
                       static_cast<std::uint32_t>(client.left.reply.size())};
    char* const bytes = const_cast<char*>(request.data());
    const std::size_t head = std::exchange(client.header_sent, true) ? 0 : sizeof header;
    std::array slices{iovec{floor_ ? static_cast<void*>(&header) : bytes, head},
                      iovec{bytes + head, request.size() - head}};
    const msghdr message{.msg_iov = slices.data(), .msg_iovlen = slices.size()};
    const ssize_t sent = sendmsg(client.socket.get(), &message, MSG_NOSIGNAL);
    if (sent < static_cast<ssize_t>(head)) FailErrno("cannot send");
    request.remove_prefix(sent);
    if (client.blocked == request.empty()) {
      client.blocked = !request.empty();
      Watch(EPOLL_CTL_MOD, client);
    }
  }

  void Receive(Client& client) {
    const ssize_t count = recv(client.socket.get(), input_.data(), input_.size(), 0);
    if (count <= 0) {
      Fail("client {} lost its connection at step {}", client.index, client.steps_begun);
    }
    const std::string_view received(input_.data(), count);
    std::string_view& reply = client.left.reply;
    if (floor_ ? received.size() > reply.size() : !reply.starts_with(received)) {
      Fail("client {} got a wrong reply at step {}", client.index, client.steps_begun);
    }
    reply.remove_prefix(count);
    if (!reply.empty()) return;

    if (client.steps_begun == 0) ++greeted_;
    if (client.steps_begun == workload_.steps) {
      ++finished_;
      return;
    }
    // The floor keeps nobody waiting, but must meet the same burst afterwards.
    if (!floor_ || !workload_.meets || client.steps_begun != 1) return BeginStep(client);
    if (++met_ < workload_.clients) return;
    for (Client& each : clients_) BeginStep(each);
  }

  void BeginStep(Client& client) {
    client.left = workload_.round_trip(client.index, client.steps_begun++);
    client.header_sent = false;
    Send(client);
  }

  static constexpr std::string_view kNonce = "load";

  Workload workload_;
  std::uint16_t port_;
  bool floor_;
  std::string greeting_ =
      fmt::format("{}{}{}", c10d::kValidate, static_cast<char>(c10d::Op::kPing), kNonce);
  Fd epoll_{epoll_create1(0)};
  std::string input_ = std::string(256U << 10U, '\0');
  std::vector<Client> clients_;
  std::size_t greeted_ = 0;
  std::size_t met_ = 0;
  std::size_t finished_ = 0;
};

int Main(int argc, char** argv) {
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  auto workload = arguments.size() == 3 ? FindWorkload(arguments[0]) : std::nullopt;
  if (!workload) {
    FailUsage("usage: store_load WORKLOAD PORT c10d|floor; compare_stores.py lists the workloads");
  }
  const auto port = static_cast<std::uint16_t>(ParseCount(arguments[1], 1, UINT16_MAX));
  const bool floor = ParseChoice(arguments[2], {"c10d", "floor"}) == 1;
  fmt::print("{}\n", Load(std::move(*workload), port, floor).Run());
  return 0;
}

}  // namespace
}  // namespace sdrv::bench

int main(int argc, char** argv) { return sdrv::GuardedMain(sdrv::bench::Main, argc, argv); }
