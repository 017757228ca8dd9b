#include "common/wire/token_source.h"

#include "common/base/error.h"

namespace sdrv {

std::optional<Key> TokenSource::Get() {
  try {
    if (!token_) token_ = ReadUserKey(environment_);
    return KeyOfToken(*token_);
  } catch (const Error& error) {
    problem_ = error.what();
    return std::nullopt;
  }
}

std::string TokenSource::GetOrCreate() {
  try {
    if (!token_) token_ = ReadOrCreateUserKey(environment_);
  } catch (const Error&) {
    token_ = RandomToken();  // Enough for a lone member; any others will say what is wrong.
  }
  return *token_;
}

std::string TokenSource::Explain(const std::string& endpoint, const Rejection& rejection) const {
  std::string what = fmt::format("{} is {}", endpoint, rejection.reason);
  if (rejection.kind != Rejection::kWrongToken) return what;
  if (given_) return what + "; give both the same SDRV_TOKEN or --token-file";
  return fmt::format(
      "{}{}; where the home directory is not shared or not writable, export SDRV_TOKEN=$(openssl "
      "rand -hex 32) before the launch",
      what, token_ || problem_.empty() ? "" : " (" + problem_ + ")");
}

}  // namespace sdrv
