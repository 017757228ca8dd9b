#include "client/trainers/guard.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <climits>
#include <cstring>
#include <set>

#include "common/base/error.h"
#include "common/os/log.h"
#include "common/os/socket.h"

namespace sdrv::client {
namespace {

/// Neither a pid nor a signal. The guard sends it back once it has no signal left to report.
constexpr int kMarker = 0;
/// No pid either. The control connection comes with it, if there is one.
constexpr int kConnection = INT_MAX;
constexpr Duration kTimeForGuardToExit = 1s;

bool SendWord(int socket, pid_t word, const Fd& attached) {
  const int fd = attached.get();
  return SendPacket(socket, {reinterpret_cast<const char*>(&word), sizeof word},
                    {&fd, attached ? 1U : 0U});
}

std::optional<std::pair<pid_t, Fd>> ReceiveWord(int socket) {
  pid_t word = 0;
  int fd = -1;
  iovec payload{&word, sizeof word};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  msghdr header{.msg_iov = &payload,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  if (recvmsg(socket, &header, 0) != sizeof word) return std::nullopt;
  if (const cmsghdr* const rights = CMSG_FIRSTHDR(&header)) {
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  }
  return std::pair(word, Fd(fd));
}

/// With unread input the kernel would reset the connection, which the server takes for a fault of
/// the network.
void CloseInGoodOrder(const Fd& connection) {
  std::array<char, 4096> unread;
  while (recv(connection.get(), unread.data(), unread.size(), MSG_DONTWAIT) > 0) continue;
  shutdown(connection.get(), SHUT_WR);
}

[[noreturn]] void StandGuard(int socket, SignalQueue& signals) {
  setsid();
  RenameProcess("sdrv-guard");  // Else pkill sdrv-client would look like a signal to the tree.
  RedirectToNull({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  CloseDescriptorsIf([&](int fd) { return fd != socket && fd != signals.fd(); });

  std::set<pid_t> groups;
  Fd connection;
  for (bool supervised = true; supervised;) {
    PollSet poll_set;
    poll_set.Watch(signals.fd(), POLLIN, [&] {
      if (const auto signal = signals.Next()) SendWord(socket, signal->number, {});
    });
    poll_set.Watch(socket, POLLIN, [&] {
      auto received = ReceiveWord(socket);
      supervised = received.has_value();
      if (!supervised) return;
      const pid_t word = received->first;
      if (word == kMarker) SendWord(socket, kMarker, {});
      if (word == kConnection) connection = std::move(received->second);
      if (word > 0 && word != kConnection) groups.insert(word);
      if (word < 0) groups.erase(-word);
    });
    poll_set.Wait();
  }
  for (const pid_t group : groups) kill(-group, SIGKILL);
  CloseInGoodOrder(connection);
  _exit(0);
}

}  // namespace

Guard::Guard(SignalQueue& signals) {
  try {
    auto [ours, theirs] = OpenPacketSockets();
    if (Fork() == 0) {
      ours.Close();
      StandGuard(theirs.get(), signals);
    }
    socket_ = std::move(ours);
  } catch (const Error& error) {
    Logf(Level::kWarning, "sdrv-guard: {}; if sdrv-client is killed, what the trainers start stays",
         error.what());
  }
}

Guard::~Guard() {
  if (!socket_) return;
  // Its end closes when it has done its work and exited.
  shutdown(socket_.get(), SHUT_WR);
  AwaitEvent(socket_.get(), 0, kTimeForGuardToExit);
}

void Guard::ProtectThisGroup() const { SendWord(socket_.get(), getpid(), {}); }

void Guard::Share(int connection) { Tell(kConnection, Fd(fcntl(connection, F_DUPFD_CLOEXEC, 0))); }

void Guard::CatchUp() {
  if (socket_) ++unanswered_;
  Tell(kMarker);
}

void Guard::Tell(pid_t word, Fd attached) {
  if (socket_) unsent_.emplace_back(word, std::move(attached));
  SendUnsent();
}

void Guard::SendUnsent() {
  while (!unsent_.empty() &&
         SendWord(socket_.get(), unsent_.front().first, unsent_.front().second)) {
    unsent_.pop_front();
  }
}

void Guard::AddTo(PollSet& poll_set, std::function<void(int)> on_signal) {
  const short events = unsent_.empty() ? POLLIN : POLLIN | POLLOUT;
  poll_set.Watch(socket_.get(), events, [this, on_signal = std::move(on_signal)] {
    SendUnsent();
    int word = 0;
    const ssize_t count = recv(socket_.get(), &word, sizeof word, MSG_DONTWAIT);
    if (count == sizeof word) {
      if (word != kMarker) return on_signal(word);
      --unanswered_;
    } else if (count == 0 || errno != EAGAIN) {
      socket_.Close();
      unsent_.clear();
      unanswered_ = 0;
    }
  });
}

}  // namespace sdrv::client
