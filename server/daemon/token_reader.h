#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/base/crypto.h"
#include "common/base/environment.h"
#include "common/os/forked_call.h"
#include "common/state/token.h"

namespace sdrv::server {

/// Reads the server's token. A slow file is not a missing one: the server starts without the token,
/// and admits members once the read has ended.
class TokenReader {
 public:
  /// Waits a moment for the token. A --token-file that turns out bad by then is an Error.
  TokenReader(const TokenOptions& options, const Environment& environment);

  /// Nothing while the read goes on.
  const std::optional<Key>& token() const { return token_; }
  bool has_failed() const { return token_ && !problem_.empty(); }
  /// Why no member can join, for now or for good. Empty if they can.
  const std::string& problem() const { return problem_; }

  /// While there is no token: call Finish once this is readable.
  int fd() const { return call_->fd(); }
  void Finish();

 private:
  void Receive();

  bool is_given_;
  std::unique_ptr<ForkedCall> call_;
  std::optional<Key> token_;
  std::string problem_;
};

}  // namespace sdrv::server
