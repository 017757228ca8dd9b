#include "server/store/rounds.h"

namespace sdrv::store {

/// Its keys go when it is no longer the newest and its last client has left.
struct Rounds::Round {
  Round(KeySpace& space, std::uint32_t number) : keys(space), scope(number) {}
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round() { keys.DropScope(scope); }

  KeySpace& keys;
  std::uint32_t scope;
  std::uint32_t enrolled = 0;
  bool deserted = false;  ///< By at least one rank.
};

Rounds::Rounds(KeySpace& keys, std::uint32_t world_size)
    : keys_(keys), world_size_(world_size), newest_(std::make_shared<Round>(keys, 1)) {}

void Rounds::Admit(Client& client) {
  const auto found =
      client.process_ ? latest_enrolled_.find(*client.process_) : latest_enrolled_.end();
  const Client* const sibling = found == latest_enrolled_.end() ? nullptr : found->second;
  if (!client.announced_ && (sibling != nullptr || !client.process_)) {
    client.round_ = sibling != nullptr ? sibling->round_ : newest_;
    return;
  }
  // A model that outlives its process group keeps the old connection open.
  const bool enrols_again = sibling != nullptr && sibling->round_ == newest_;
  if (newest_->enrolled >= world_size_ && (newest_->deserted || enrols_again)) {
    newest_ = std::make_shared<Round>(keys_, newest_->scope + 1);
  }
  client.round_ = newest_;
  // A clone that is used before its parent has gone ahead to where that will enrol.
  if (!client.announced_) return;
  ++newest_->enrolled;
  client.enrolled_ = true;
  if (client.process_) latest_enrolled_[*client.process_] = &client;
}

Rounds::Client::~Client() {
  if (!enrolled_) return;
  round_->deserted = true;
  if (!process_) return;
  const auto found = rounds_.latest_enrolled_.find(*process_);
  if (found != rounds_.latest_enrolled_.end() && found->second == this) {
    rounds_.latest_enrolled_.erase(found);
  }
}

std::uint32_t Rounds::Client::ScopeOf(StringList keys) {
  std::uint32_t scope = 0;
  while (rounds_.world_size_ != 0 && scope == 0 && !keys.empty()) scope = Scoped(keys.Take()).scope;
  return scope;
}

std::uint32_t Rounds::Client::visible_scope() const {
  return (round_ ? round_ : rounds_.newest_)->scope;
}

}  // namespace sdrv::store
