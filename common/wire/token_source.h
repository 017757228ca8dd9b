#pragma once

#include <optional>
#include <string>

#include "common/base/environment.h"
#include "common/state/token.h"
#include "common/wire/handshake.h"

namespace sdrv {

/// A client's token. The per-user key is read only once a server has answered, since that server
/// may have only just created it.
class TokenSource {
 public:
  TokenSource(const TokenOptions& options, const Environment& environment)
      : environment_(environment),
        no_auth_(options.no_auth),
        token_(GivenToken(options, environment)),
        given_(token_.has_value()) {}

  bool no_auth() const { return no_auth_; }
  /// Nothing if there is no token to be had.
  std::optional<Key> Get();
  /// For a server that we start. Where no key can be stored, it is one that only we know.
  std::string GetOrCreate();
  /// What to tell the user about a server that did not accept us.
  std::string Explain(const std::string& endpoint, const Rejection& rejection) const;

 private:
  const Environment& environment_;
  bool no_auth_;
  std::optional<std::string> token_;
  bool given_;
  std::string problem_;
};

}  // namespace sdrv
