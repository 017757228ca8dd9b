#include "server/store/key_space.h"

#include <algorithm>
#include <utility>

#include "common/base/error.h"

namespace sdrv::store {
namespace {

/// A wait on this many keys is part of what any connection costs, and is not charged for.
constexpr std::size_t kFreeWaitKeys = 4;
/// Four slots, as when the table has just grown.
constexpr std::size_t kTableBytesPerKey = 64;

const Value kAbsent;

}  // namespace

/// It holds a pointer to each missing key but is linked to only one, and moves on when that is
/// written. So a write costs nothing for most of those who wait for it.
class KeySpace::Wait : public std::enable_shared_from_this<Wait> {
 public:
  explicit Wait(KeySpace& keys) : keys_(keys), lease_(keys.budget_), since_(keys.writes_) {}
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() {
    Unlink();
    while (!missing_.empty()) DropLast();
  }

  [[nodiscard]] bool Add(Entry& entry) {
    if (missing_.size() >= kFreeWaitKeys && !lease_.Resize((missing_.size() + 1) * sizeof(void*))) {
      return false;
    }
    missing_.push_back(&entry);
    ++entry.awaited_by;
    return true;
  }

  void Park() {
    missing_.shrink_to_fit();
    Advance();
  }

  /// Links to a key that is still missing, or else wakes the waiters, which ends this wait.
  void Advance() {
    Unlink();
    // A key that was written since the wait began is ticked off, even if it has been deleted again.
    while (!missing_.empty() && missing_.back()->written_at > since_) DropLast();
    if (!missing_.empty()) return Link();
    const auto until_all_are_woken = shared_from_this();
    while (!waiters.empty()) {
      Waiter& waiter = *waiters.front();
      waiter.Cancel();
      waiter.OnReady();
    }
  }

  /// A wait for the other keys, without waiters. Null if the budget is spent.
  std::shared_ptr<Wait> Without(const Entry& entry) const {
    auto rest = std::make_shared<Wait>(keys_);
    rest->since_ = since_;
    for (Entry* const each : missing_) {
      if (each != &entry && !rest->Add(*each)) return nullptr;
    }
    return rest;
  }

  /// Of all the waits that are linked to the same key.
  std::size_t CountWaitersInRing() const {
    std::size_t count = waiters.size();
    for (const Wait* wait = next_; wait != this; wait = wait->next_) count += wait->waiters.size();
    return count;
  }

  std::list<Waiter*> waiters;  ///< The oldest first. They own the wait.

 private:
  void Link() {
    Wait*& oldest = missing_.back()->oldest_wait;
    if (oldest == nullptr) oldest = previous_ = this;
    next_ = oldest;
    previous_ = oldest->previous_;
    previous_->next_ = next_->previous_ = this;
  }

  void Unlink() {
    if (next_ == nullptr) return;
    Wait*& oldest = missing_.back()->oldest_wait;
    if (oldest == this) oldest = next_ == this ? nullptr : next_;
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = nullptr;
  }

  void DropLast() {
    Entry& entry = *missing_.back();
    missing_.pop_back();
    --entry.awaited_by;
    keys_.EraseIfUnused(entry);
  }

  KeySpace& keys_;
  Lease lease_;
  std::vector<Entry*> missing_;
  std::uint64_t since_;
  Wait* previous_ = nullptr;  // A ring through missing_.back()'s waits; null if not parked.
  Wait* next_ = nullptr;
};

bool KeySpace::Waiter::Await(KeyRef key, bool even_if_present) {
  Entry* const entry = keys_.FindOrCreate(key);
  if (entry == nullptr) return false;
  if (entry->present() && !even_if_present) return true;
  if (!wait_) Join(std::make_shared<Wait>(keys_));
  if (wait_->Add(*entry)) return true;
  keys_.EraseIfUnused(*entry);
  return false;
}

bool KeySpace::Waiter::Park() {
  if (!wait_) return false;
  wait_->Park();
  return true;
}

void KeySpace::Waiter::Join(std::shared_ptr<Wait> wait) {
  Cancel();
  wait_ = std::move(wait);
  place_ = wait_->waiters.insert(wait_->waiters.end(), this);
}

void KeySpace::Waiter::Cancel() {
  if (!wait_) return;
  wait_->waiters.erase(place_);
  wait_.reset();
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

void KeySpace::NoteChange(Entry& entry) {
  if (std::exchange(entry.watched, false)) ++version_;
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
  if (existed || !wake) NoteChange(*entry);
  if (!wake) return true;
  entry->written_at = ++writes_;
  while (Wait* const wait = entry->oldest_wait) wait->Advance();
  return true;
}

const Value& KeySpace::Get(KeyRef key) const {
  const Entry* const entry = entries_.Find(key);
  return entry == nullptr ? kAbsent : entry->value;
}

const Value& KeySpace::Watch(KeyRef key) {
  Entry* const entry = entries_.Find(key);
  if (entry == nullptr) return kAbsent;
  entry->watched = true;
  return entry->value;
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
  NoteChange(*entry);
  EraseIfUnused(*entry);
  return true;
}

bool KeySpace::Push(KeyRef key, std::string_view bytes) {
  Value item;
  Entry* const entry = item.Assign(bytes, budget_) ? FindOrCreate(key) : nullptr;
  if (entry == nullptr) return false;
  // One item is for one waiter, which therefore leaves those who share its wait.
  const Wait* const oldest = entry->oldest_wait;
  const auto rest = oldest == nullptr ? nullptr : oldest->Without(*entry);
  if (oldest != nullptr && !rest) return false;
  entry->queue.push_back(std::move(item));
  NoteChange(*entry);
  if (oldest == nullptr) {
    // Whoever waits for this queue is parked on another key, and will find it ticked off.
    entry->written_at = ++writes_;
    return true;
  }
  oldest->waiters.front()->Join(rest);
  rest->Park();
  return true;
}

Value KeySpace::Pop(KeyRef key) {
  Entry* const entry = entries_.Find(key);
  SDRV_CHECK(entry != nullptr && !entry->queue.empty());
  Value item = std::move(entry->queue.front());
  entry->queue.pop_front();
  NoteChange(*entry);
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
  std::string_view key;
  std::size_t most = 0;
  entries_.ForEach([&](const Entry& entry) {
    const std::size_t count =
        entry.oldest_wait == nullptr ? 0 : entry.oldest_wait->CountWaitersInRing();
    if (count > most) key = entry.name;
    most = std::max(most, count);
  });
  return std::string(key);
}

}  // namespace sdrv::store
