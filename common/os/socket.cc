#include "common/os/socket.h"

#include <netinet/tcp.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <cstring>

#include "common/base/crypto.h"
#include "common/base/error.h"
#include "common/base/text.h"

namespace sdrv {
namespace {

void SetOption(const Fd& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

Fd OpenSocket(const IpAddress& address) {
  const int family = address.is_v4() ? AF_INET : AF_INET6;
  return Fd(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

Fd Bind(IpAddress address, std::uint16_t port, bool reuse) {
  Fd socket = OpenSocket(address);
  if (!socket && errno == EAFNOSUPPORT && address.is_unspecified()) {
    address = IpAddress::FromText("0.0.0.0").value_or(address);
    socket = OpenSocket(address);
  }
  if (!socket) return {};
  if (!address.is_v4()) SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (reuse) SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  sockaddr_storage storage{};
  const socklen_t length = address.ToSocket(port, storage);
  if (bind(socket.get(), reinterpret_cast<sockaddr*>(&storage), length) != 0) return {};
  return socket;
}

sockaddr_storage LocalName(int socket) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  getsockname(socket, reinterpret_cast<sockaddr*>(&storage), &length);
  return storage;
}

std::uint16_t PortOf(const sockaddr_storage& storage) {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  sockaddr_in v4{};
  std::memcpy(&v4, &storage, sizeof v4);
  return ntohs(v4.sin_port);
}

}  // namespace

Fd ReservePort(const IpAddress& address, std::uint16_t port) {
  // The order matters: two sockets that both set the option first can bind the same port.
  Fd socket = Bind(address, port, false);
  if (socket) SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  return socket;
}

Fd ReserveFreePort(const IpAddress& address, const std::optional<PortRange>& range) {
  if (!range) {
    Fd socket = ReservePort(address, 0);
    if (!socket) FailErrno("cannot bind a port on " + address.Text());
    return socket;
  }
  // A random start keeps a new attempt off the port of the last one.
  std::uint16_t start = 0;
  std::memcpy(&start, RandomBytes(sizeof start).data(), sizeof start);
  for (std::uint32_t step = 0; step < range->size(); ++step) {
    const auto port = static_cast<std::uint16_t>(range->first + ((start + step) % range->size()));
    if (Fd socket = ReservePort(address, port)) return socket;
    if (errno != EADDRINUSE && errno != EACCES) {
      FailErrno("cannot bind a port on " + address.Text());
    }
  }
  Fail("no port from {} to {} is free; widen --port-range {}", range->first, range->last,
       range->Text());
}

Fd BindExactPort(const IpAddress& address, std::uint16_t port) { return Bind(address, port, true); }

void Listen(const Fd& socket) {
  // Accepted sockets inherit these. Keepalive frees those of a dead host after ten minutes.
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 300);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 30);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPCNT, 10);
  // The kernel caps the backlog at net.core.somaxconn.
  if (listen(socket.get(), UINT16_MAX) != 0) {
    FailErrno(fmt::format("cannot listen on port {}", LocalPort(socket)));
  }
}

std::optional<std::uint32_t> ListenBacklogLimit() {
  return ToNumber<std::uint32_t>(Trim(ReadFile("/proc/sys/net/core/somaxconn").value_or("")));
}

Fd StartConnecting(const IpAddress& address, std::uint16_t port) {
  Fd socket = OpenSocket(address);
  if (!socket) return {};
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  sockaddr_storage storage{};
  const socklen_t length = address.ToSocket(port, storage);
  const int result = connect(socket.get(), reinterpret_cast<sockaddr*>(&storage), length);
  if (result != 0 && errno != EINPROGRESS) return {};
  // Knocking at a free ephemeral port of this host can connect a socket to itself, and that
  // would take the port from the server that we are waiting for.
  if (LocalPort(socket) == port && IsOwnAddress(address)) {
    ResetOnClose(socket);
    errno = ECONNREFUSED;
    return {};
  }
  return socket;
}

int ConnectResult(const Fd& socket) {
  int error = 0;
  socklen_t length = sizeof error;
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

void ResetOnClose(const Fd& socket) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

std::uint16_t LocalPort(const Fd& socket) { return PortOf(LocalName(socket.get())); }

IpAddress LocalAddress(int socket) {
  const sockaddr_storage storage = LocalName(socket);
  return IpAddress::FromSocket(reinterpret_cast<const sockaddr*>(&storage)).value_or(IpAddress());
}

Fd TryClaim(std::string_view name) {
  Fd claim(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  // A leading NUL makes the name abstract.
  const std::string path = fmt::format("sdrv/{}", name);
  const std::size_t length = path.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  if (!claim || bind(claim.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) return {};
  return claim;
}

}  // namespace sdrv
