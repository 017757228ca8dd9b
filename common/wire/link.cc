#include "common/wire/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/socket.h"

namespace sdrv {

Link::Link(const IpAddress& address, std::uint16_t port, pb::Hello hello)
    : address_(address),
      port_(port),
      handshake_(std::move(hello)),
      socket_(StartConnecting(address, port)) {
  if (!socket_) Break(errno);
  output_ = handshake_.Opening();
}

short Link::events() const { return output_.empty() ? POLLIN : POLLIN | POLLOUT; }

void Link::OnReady() {
  if (!connected_) {
    if (const int error = ConnectResult(socket_); error != 0) return Break(error);
    connected_ = true;
  }
  Flush();
  std::array<char, 16384> buffer;
  const ssize_t count = recv(fd(), buffer.data(), buffer.size(), 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0) return Break(count < 0 ? errno : 0);
  has_received_ = true;
  input_.append(buffer.data(), static_cast<std::size_t>(count));
  if (!channel_) ContinueHandshake();
}

// Being connected is not enough: a listener whose backlog is full drops what follows the SYN.
bool Link::HasReachedListener() const {
  tcp_info info{};
  socklen_t length = sizeof info;
  return has_received_ || (getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
                           info.tcpi_state == TCP_ESTABLISHED && info.tcpi_unacked == 0);
}

void Link::ContinueHandshake() {
  auto step = handshake_.Feed(input_);
  if (auto* rejection = std::get_if<Rejection>(&step)) {
    failure_ = std::move(*rejection);
  } else if (const auto* channel = std::get_if<Channel>(&step)) {
    channel_ = *channel;
  } else if (std::holds_alternative<ClientHandshake::NeedsToken>(step)) {
    needs_token_ = true;
  }
}

void Link::Prove(const std::optional<Key>& token) {
  needs_token_ = false;
  output_ += handshake_.Prove(token);
  Flush();
}

void Link::ResetOnClose() const { sdrv::ResetOnClose(socket_); }

void Link::Send(const pb::ClientMessage& message) {
  SDRV_CHECK(channel_.has_value());
  output_ += channel_->Encode(message);
  Flush();
}

std::optional<pb::ServerMessage> Link::Receive() {
  if (!channel_) return std::nullopt;
  pb::ServerMessage message;
  const auto result = channel_->Decode(input_, message);
  if (const auto* malformed = std::get_if<Malformed>(&result)) {
    failure_ = {Rejection::kStranger, malformed->reason};
  }
  if (!std::holds_alternative<std::size_t>(result)) return std::nullopt;
  input_.erase(0, std::get<std::size_t>(result));
  return message;
}

void Link::Flush() {
  if (output_.empty()) return;
  const ssize_t sent = send(fd(), output_.data(), output_.size(), MSG_NOSIGNAL);
  if (sent >= 0) output_.erase(0, static_cast<std::size_t>(sent));
  if (sent >= 0 || errno == EAGAIN || errno == EINTR) return;
  // There may still be something to read, and reading will find the end.
  broken_ = broken_ || errno != EPIPE;
  output_.clear();
}

void Link::Break(int error) {
  if (connected_) {
    failure_ = {Rejection::kStranger, "a program that closed the connection"};
    closed_by_peer_ = error == 0 && !broken_;
  } else {
    failure_ = {Rejection::kUnreachable, Lower(ErrnoText(error))};
    failure_->port_is_closed = error == ECONNREFUSED;
  }
}

}  // namespace sdrv
