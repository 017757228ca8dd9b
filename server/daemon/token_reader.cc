#include "server/daemon/token_reader.h"

#include <poll.h>

#include "common/base/error.h"
#include "common/os/process.h"
#include "common/os/slow_file.h"

namespace sdrv::server {

TokenReader::TokenReader(const TokenOptions& options, const Environment& environment)
    : is_given_(!options.file.empty()) {
  if (options.no_auth || environment.Has("SDRV_TOKEN")) {
    token_ = KeyOfToken(GivenToken(options, environment).value());
    return;
  }
  call_ = std::make_unique<ForkedCall>([&] {
    RedirectToNull({STDOUT_FILENO, STDERR_FILENO});  // The caller of --detach waits for their end.
    return is_given_ ? GivenToken(options, environment).value() : ReadOrCreateUserKey(environment);
  });
  if (!AwaitEvent(fd(), POLLIN, kSlowFile)) {
    problem_ = fmt::format("{} does not answer; members can join once it has been read",
                           is_given_ ? options.file : UserKeyPath(environment));
    return;
  }
  is_given_ ? Receive() : Finish();
  call_.reset();
}

void TokenReader::Finish() {
  try {
    Receive();
  } catch (const Error& error) {
    // The store needs no token, so the server is still of use.
    token_ = KeyOfToken(RandomToken());
    problem_ = fmt::format("{}; no member can join without a token{}", error.what(),
                           is_given_ ? "" : ": export SDRV_TOKEN, or a writable SDRV_STATE_DIR");
  }
}

void TokenReader::Receive() {
  const auto token = call_->Await(0ms);
  if (!token) Fail("the process that read the token was killed");
  token_ = KeyOfToken(*token);
  problem_.clear();
}

}  // namespace sdrv::server
