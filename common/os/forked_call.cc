#include "common/os/forked_call.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "common/base/error.h"
#include "common/os/process.h"

namespace sdrv {
namespace {

constexpr std::size_t kMaxResultBytes = 64U << 20U;
constexpr Duration kTimeToDie = 200ms;

bool AwaitEvent(int fd, short events, Duration patience) {
  pollfd watched{.fd = fd, .events = events};
  return poll(&watched, 1, static_cast<int>(std::max(patience, 0ms).count())) > 0;
}

}  // namespace

ForkedCall::ForkedCall(const std::function<std::string()>& work) {
  Pipe pipe = Pipe::Open();
  child_ = Fork();
  if (child_ != 0) {
    result_ = std::move(pipe.read_end);
    return;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The result is an exit status in one byte, then the text.
  std::string result;
  try {
    result = '\0' + work();
  } catch (const Error& error) {
    result = static_cast<char>(error.exit_status()) + std::string(error.what());
  } catch (const std::exception& error) {
    result = static_cast<char>(kExitFailure) + std::string(error.what());
  }
  WriteAll(pipe.write_end.get(), result);
  _exit(0);
}

ForkedCall::~ForkedCall() {
  // A child that has closed its pipe may be gone, and its pid no longer ours to signal.
  if (!AwaitEvent(fd(), 0, 0ms)) kill(child_, SIGKILL);
  // One that is stuck in the kernel must not take us with it.
  waitpid(child_, nullptr, AwaitEvent(fd(), 0, kTimeToDie) ? 0 : WNOHANG);
}

std::optional<std::string> ForkedCall::Await(Duration patience) {
  if (!AwaitEvent(fd(), POLLIN, patience)) return std::nullopt;
  const std::string result = ReadAll(fd(), kMaxResultBytes).value_or("");
  if (result.empty()) return std::nullopt;
  if (result[0] != 0) throw Error(result[0], result.substr(1));
  return result.substr(1);
}

}  // namespace sdrv
