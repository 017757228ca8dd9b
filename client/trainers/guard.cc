#include "client/trainers/guard.h"

#include <sys/socket.h>

#include <set>

#include "common/base/error.h"
#include "common/os/log.h"

namespace sdrv::client {
namespace {

/// Neither a pid nor a signal. The guard sends it back once it has no signal left to report.
constexpr int kMarker = 0;
constexpr Duration kTimeForGuardToExit = 1s;

[[noreturn]] void StandGuard(int socket, SignalQueue& signals) {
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

void Guard::ProtectThisGroup() const {
  const pid_t group = getpid();
  send(socket_.get(), &group, sizeof group, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void Guard::CatchUp() {
  if (socket_) ++unanswered_;
  Tell(kMarker);
}

void Guard::Tell(pid_t word) {
  if (socket_) unsent_.push_back(word);
  SendUnsent();
}

void Guard::SendUnsent() {
  while (!unsent_.empty() &&
         send(socket_.get(), &unsent_.front(), sizeof(pid_t), MSG_NOSIGNAL | MSG_DONTWAIT) > 0) {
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
