#include "client/trainers/guard.h"

#include <sys/socket.h>

#include <array>
#include <set>

#include "common/base/error.h"
#include "common/os/poll_set.h"

namespace sdrv::client {
namespace {

/// Neither a pid nor a signal. The guard sends it back once it has no signal left to report.
constexpr int kMarker = 0;
constexpr int kPatienceMs = 1000;

[[noreturn]] void StandGuard(int socket, const SignalQueue& signals) {
  setsid();
  RenameProcess("sdrv-guard");  // Else pkill sdrv-client would look like a signal to the tree.
  RedirectToNull({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  CloseDescriptorsIf([&](int fd) { return fd != socket && fd != signals.fd(); });

  std::set<pid_t> groups;
  for (bool supervised = true; supervised;) {
    PollSet poll_set;
    poll_set.Watch(signals.fd(), POLLIN, [&] {
      if (const auto signal = signals.Next()) {
        send(socket, &signal->number, sizeof(int), MSG_NOSIGNAL | MSG_DONTWAIT);
      }
    });
    poll_set.Watch(socket, POLLIN, [&] {
      pid_t word = 0;
      supervised = recv(socket, &word, sizeof word, 0) == sizeof word;
      if (word == kMarker) send(socket, &kMarker, sizeof kMarker, MSG_NOSIGNAL | MSG_DONTWAIT);
      if (word > 0) groups.insert(word);
      if (word < 0) groups.erase(-word);
    });
    poll_set.Wait();
  }
  for (const pid_t group : groups) kill(-group, SIGKILL);
  _exit(0);
}

}  // namespace

Guard::Guard(const SignalQueue& signals) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    FailErrno("cannot create a socket");
  }
  socket_ = Fd(ends[0]);
  const Fd theirs(ends[1]);
  if (Fork() == 0) {
    socket_.Close();
    StandGuard(theirs.get(), signals);
  }
}

Guard::~Guard() {
  // Its end closes when it has done its work and exited.
  shutdown(fd(), SHUT_WR);
  pollfd gone{.fd = fd()};
  if (socket_) poll(&gone, 1, kPatienceMs);
}

void Guard::Tell(pid_t word) const { send(fd(), &word, sizeof word, MSG_NOSIGNAL); }

std::optional<int> Guard::NextSignal() {
  int signal = 0;
  const ssize_t count = recv(fd(), &signal, sizeof signal, MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN)) socket_.Close();
  return count == sizeof signal && signal != kMarker ? std::optional(signal) : std::nullopt;
}

std::vector<int> Guard::CatchUp() {
  Tell(kMarker);
  std::vector<int> signals;
  pollfd answer{.fd = fd(), .events = POLLIN};
  while (socket_ && poll(&answer, 1, kPatienceMs) > 0) {
    const auto signal = NextSignal();
    if (!signal) break;
    signals.push_back(*signal);
  }
  return signals;
}

}  // namespace sdrv::client
