#include "server/store/key_space.h"

#include <memory>

#include "common/base/error.h"

namespace sdrv::store {
namespace {

/// A wait on this many keys keeps its list for the next one, and is not charged for it.
constexpr std::size_t kKeptWaitKeys = 4;
/// Four slots, as when the table has just grown.
constexpr std::size_t kTableBytesPerKey = 64;

}  // namespace

bool KeySpace::Waiter::Await(KeyRef key, bool even_if_present) {
  Entry* const entry = keys_.FindOrCreate(key);
  if (entry == nullptr) return false;
  if (entry->present() && !even_if_present) return true;
  if (missing_.size() >= kKeptWaitKeys && !lease_.Resize((missing_.size() + 1) * sizeof(void*))) {
    keys_.EraseIfUnused(*entry);
    return false;
  }
  missing_.push_back(entry);
  ++entry->awaited_by;
  return true;
}

bool KeySpace::Waiter::Park() {
  if (missing_.empty()) return false;
  if (missing_.size() > kKeptWaitKeys) missing_.shrink_to_fit();
  since_ = keys_.writes_;
  Advance();
  return true;
}

void KeySpace::Waiter::Cancel() {
  Unlink();
  while (!missing_.empty()) DropLast();
  if (missing_.capacity() > kKeptWaitKeys) missing_ = std::vector<Entry*>();
  lease_.Clear();
}

void KeySpace::Waiter::Advance() {
  // A key that was written since the wait began is ticked off, even if it has been deleted again.
  while (!missing_.empty() && missing_.back()->written_at > since_) DropLast();
  if (missing_.empty()) {
    Cancel();
    OnReady();
    return;
  }
  Waiter*& oldest = missing_.back()->oldest_waiter;
  if (oldest == nullptr) oldest = previous_ = this;
  next_ = oldest;
  previous_ = oldest->previous_;
  previous_->next_ = next_->previous_ = this;
}

void KeySpace::Waiter::Unlink() {
  if (next_ == nullptr) return;
  Waiter*& oldest = missing_.back()->oldest_waiter;
  if (oldest == this) oldest = next_ == this ? nullptr : next_;
  previous_->next_ = next_;
  next_->previous_ = previous_;
  previous_ = next_ = nullptr;
}

void KeySpace::Waiter::DropLast() {
  Entry& entry = *missing_.back();
  missing_.pop_back();
  --entry.awaited_by;
  keys_.EraseIfUnused(entry);
}

KeySpace::Entry* KeySpace::FindOrCreate(KeyRef key) {
  if (Entry* const found = entries_.Find(key)) return found;
  Lease lease(budget_);
  if (!lease.Resize(sizeof(Entry) + kTableBytesPerKey + key.name.size())) return nullptr;
  return &entries_.Insert(std::make_unique<Entry>(
      Entry{.name = std::string(key.name), .scope = key.scope, .lease = std::move(lease)}));
}

void KeySpace::EraseIfUnused(Entry& entry) {
  if (!entry.present() && entry.awaited_by == 0) entries_.Erase(entry);
}

template <typename Change>
bool KeySpace::Write(KeyRef key, bool wake, const Change& change) {
  Entry* const entry = FindOrCreate(key);
  if (entry == nullptr) return false;
  const bool existed = static_cast<bool>(entry->value);
  if (!change(entry->value)) {
    EraseIfUnused(*entry);
    return false;
  }
  if (!existed) ++values_in_scope_[key.scope];
  if (!wake) return true;
  entry->written_at = ++writes_;
  while (Waiter* const waiter = entry->oldest_waiter) {
    waiter->Unlink();
    waiter->Advance();
  }
  return true;
}

const Value& KeySpace::Get(KeyRef key) const {
  static const Value kAbsent;
  const Entry* const entry = entries_.Find(key);
  return entry == nullptr ? kAbsent : entry->value;
}

bool KeySpace::IsPresent(KeyRef key) const {
  const Entry* const entry = entries_.Find(key);
  return entry != nullptr && entry->present();
}

bool KeySpace::Set(KeyRef key, std::string_view bytes, bool wake) {
  return Write(key, wake, [&](Value& value) { return value.Assign(bytes, budget_); });
}

bool KeySpace::Append(KeyRef key, std::string_view bytes) {
  return Write(key, true, [&](Value& value) { return value.Append(bytes, budget_); });
}

bool KeySpace::Delete(KeyRef key) {
  Entry* const entry = entries_.Find(key);
  if (entry == nullptr || !entry->value) return false;
  --values_in_scope_[key.scope];
  entry->value = {};
  EraseIfUnused(*entry);
  return true;
}

bool KeySpace::Push(KeyRef key, std::string_view bytes) {
  Value item;
  Entry* const entry = item.Assign(bytes, budget_) ? FindOrCreate(key) : nullptr;
  if (entry == nullptr) return false;
  entry->queue.push_back(std::move(item));
  Waiter* const oldest = entry->oldest_waiter;
  if (oldest == nullptr) {
    // Whoever waits for this queue is parked on another key, and will find it ticked off.
    entry->written_at = ++writes_;
    return true;
  }
  // One item is for one waiter.
  oldest->Unlink();
  entry->awaited_by -= std::erase(oldest->missing_, entry);
  oldest->Advance();
  return true;
}

Value KeySpace::Pop(KeyRef key) {
  Entry* const entry = entries_.Find(key);
  SDRV_CHECK(entry != nullptr && !entry->queue.empty());
  Value item = std::move(entry->queue.front());
  entry->queue.pop_front();
  EraseIfUnused(*entry);
  return item;
}

std::size_t KeySpace::QueueLength(KeyRef key) const {
  const Entry* const entry = entries_.Find(key);
  return entry == nullptr ? 0 : entry->queue.size();
}

std::vector<std::string_view> KeySpace::List(std::uint32_t scope) const {
  std::vector<std::string_view> names;
  entries_.ForEach([&](const Entry& entry) {
    if (entry.value && (entry.scope == 0 || entry.scope == scope)) names.emplace_back(entry.name);
  });
  return names;
}

std::size_t KeySpace::Count(std::uint32_t scope) const {
  std::size_t total = 0;
  for (const auto& [each, count] : values_in_scope_) {
    total += each == 0 || each == scope ? count : 0;
  }
  return total;
}

std::size_t KeySpace::CountAll() const {
  std::size_t total = 0;
  for (const auto& [scope, count] : values_in_scope_) total += count;
  return total;
}

void KeySpace::DropScope(std::uint32_t scope) {
  std::vector<const Entry*> doomed;
  entries_.ForEach([&](const Entry& entry) {
    if (entry.scope == scope) doomed.push_back(&entry);
  });
  for (const Entry* const entry : doomed) {
    SDRV_CHECK(entry->awaited_by == 0);
    entries_.Erase(*entry);
  }
  values_in_scope_.erase(scope);
}

std::string KeySpace::MostAwaitedKey() const {
  const Entry* most = nullptr;
  entries_.ForEach([&](const Entry& entry) {
    if (entry.oldest_waiter == nullptr) return;
    if (most == nullptr || entry.awaited_by > most->awaited_by) most = &entry;
  });
  return most == nullptr ? "" : most->name;
}

}  // namespace sdrv::store
