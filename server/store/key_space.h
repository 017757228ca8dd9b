#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "server/buffers/budget.h"
#include "server/buffers/value.h"
#include "server/store/key_table.h"

namespace sdrv::store {

/// Values, queues, and who waits for them. A call that returns false found the budget spent, and
/// changed nothing.
class KeySpace {
  struct Entry;

 public:
  /// The keys that some clients still miss.
  class Wait;

  /// One client, which has at most one wait.
  class Waiter {
   public:
    explicit Waiter(KeySpace& keys) : keys_(keys) {}
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;
    virtual ~Waiter() { Cancel(); }

    /// Adds a key to wait for, if it is absent or `even_if_present`. Park when all are added.
    [[nodiscard]] bool Await(KeyRef key, bool even_if_present = false);
    /// False if there is nothing to wait for.
    bool Park();
    /// Shares the wait of a parked waiter, in place of Await and Park.
    void Join(std::shared_ptr<Wait> wait);
    void Cancel();

    const std::shared_ptr<Wait>& wait() const { return wait_; }

   private:
    friend class KeySpace;
    /// Called from within another client's write, so it must leave the key space alone.
    virtual void OnReady() = 0;

    KeySpace& keys_;
    std::shared_ptr<Wait> wait_;
    std::list<Waiter*>::iterator place_;
  };

  explicit KeySpace(Budget& budget) : budget_(budget) {}

  const Value& Get(KeyRef key) const;
  /// A queue with an item counts too.
  bool IsPresent(KeyRef key) const;
  [[nodiscard]] bool Set(KeyRef key, std::string_view bytes, bool wake = true);
  [[nodiscard]] bool Append(KeyRef key, std::string_view bytes);
  bool Delete(KeyRef key);

  [[nodiscard]] bool Push(KeyRef key, std::string_view bytes);
  /// The queue must not be empty.
  Value Pop(KeyRef key);
  std::size_t QueueLength(KeyRef key) const;

  /// Like Get, for a key that is present or awaited. Until version() changes, such a key keeps its
  /// value, or else gets its first one by a write that wakes all who wait for it.
  const Value& Watch(KeyRef key);
  std::uint64_t version() const { return version_; }

  /// The keys that have a value, in scope 0 and in `scope`.
  std::vector<std::string_view> List(std::uint32_t scope) const;
  std::size_t Count(std::uint32_t scope) const;
  std::size_t CountAll() const;
  void DropScope(std::uint32_t scope);

  /// The key that most clients are parked on; empty if nobody waits.
  std::string MostAwaitedKey() const;

 private:
  /// Lives while it has a value, a queue or somebody who waits for it.
  struct Entry {
    // What a read touches comes first, to share a cache line.
    std::string name;
    std::uint32_t scope = 0;
    bool watched = false;
    Value value;
    std::uint64_t written_at = 0;
    std::size_t awaited_by = 0;  ///< Waits, however many share each.
    Wait* oldest_wait = nullptr;
    std::list<Value> queue;
    Lease lease;

    KeyRef key() const { return {scope, name}; }
    bool present() const { return value || !queue.empty(); }
  };

  Entry* FindOrCreate(KeyRef key);
  void EraseIfUnused(Entry& entry);
  void NoteChange(Entry& entry);
  template <typename Change>
  bool Write(KeyRef key, bool wake, const Change& change);

  Budget& budget_;
  KeyTable<Entry> entries_;
  std::unordered_map<std::uint32_t, std::size_t> values_in_scope_;
  std::uint64_t writes_ = 0;
  std::uint64_t version_ = 0;
};

}  // namespace sdrv::store
