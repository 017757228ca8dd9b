#include "common/wire/token_source.h"

#include "common/base/error.h"

namespace sdrv {

TokenSource::TokenSource(const TokenOptions& options, const Environment& environment)
    : environment_(environment),
      no_auth_(options.no_auth),
      token_(GivenToken({.no_auth = options.no_auth}, environment)),
      given_(token_ || !options.file.empty()) {
  if (token_ || !given_) return;
  read_.emplace([&] { return GivenToken(options, environment).value_or(""); });
  awaited_file_ = options.file;
}

void TokenSource::ReadKey(IfMissing if_missing) {
  if (token_ || read_) return;
  const auto read = if_missing == IfMissing::kCreate ? ReadOrCreateUserKey : ReadUserKey;
  try {
    const std::string path = UserKeyPath(environment_);
    read_.emplace([&] { return read(environment_); });
    awaited_file_ = path;
  } catch (const Error& error) {
    problem_ = error.what();
  }
}

void TokenSource::AddTo(PollSet& poll_set) {
  if (!read_) return;
  poll_set.Watch(read_->fd(), POLLIN, [this] { Await(0ms); });
}

void TokenSource::Await(Duration patience) {
  if (!read_) return;
  try {
    token_ = read_->Await(patience);
    if (!token_) Fail("reading {} has not finished; is its file system stuck?", awaited_file_);
  } catch (const Error& error) {
    if (given_) throw;
    problem_ = error.what();
  }
  read_.reset();
  awaited_file_.clear();
}

std::optional<Key> TokenSource::key() const {
  return token_ ? std::optional(KeyOfToken(*token_)) : std::nullopt;
}

std::string TokenSource::ForNewServer() {
  // That is enough for a lone member; any others will say what is wrong.
  if (!token_) token_ = RandomToken();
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
