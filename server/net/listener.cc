#include "server/net/listener.h"

#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>

#include "common/base/error.h"

namespace sdrv::server {
namespace {

/// Several times a lane's, since a peer that finds the backlog full loses a second.
constexpr Duration kTimeToAccept = 8ms;
/// By default the kernel would copy megabytes of a shared value for each slow reader.
constexpr int kUnsentBytes = 128 << 10;
constexpr Duration kRetryDelay = 100ms;

}  // namespace

Listener::Listener(ConnectionTable& table, Fd socket,
                   ConnectionTable::ProtocolFactory make_protocol)
    : table_(table),
      socket_(std::move(socket)),
      make_protocol_(std::move(make_protocol)),
      retry_(table.loop(), [this] { Subscribe(); }) {
  // Accepted sockets inherit it. A kernel without it merely buffers more.
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentBytes, sizeof kUnsentBytes);
  Subscribe();
}

void Listener::Subscribe() {
  subscription_ = table_.loop().WhileReadable(socket_.get(), [this] {
    Accept();
    table_.EndTurn();
  });
}

void Listener::Accept() {
  for (const TimePoint end = Clock::now() + kTimeToAccept; Clock::now() < end;) {
    sockaddr_storage storage{};
    auto* const peer = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof storage;
    Fd accepted(accept4(socket_.get(), peer, &length, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (accepted) {
      table_.Adopt(std::move(accepted), IpAddress::FromSocket(peer).value_or(IpAddress()),
                   make_protocol_);
    } else if (errno == EAGAIN) {
      return;
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      table_.warnings().Add(
          fmt::format("cannot accept a connection: {}; the limit on descriptors "
                      "is {}, and ulimit -Hn raises it",
                      ErrnoText(errno), DescriptorLimit()));
      // The socket stays readable, so without a pause the loop would spin.
      subscription_.reset();
      retry_.CallBy(Clock::now() + kRetryDelay);
      table_.EvictMute();
      return;
    }
  }
}

std::size_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace sdrv::server
