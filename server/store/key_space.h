#pragma once

#include <cstdint>
#include <list>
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
  /// One client's wait. It holds a pointer to each missing key but is linked to only one, and
  /// moves on when that is written. So a write costs nothing for most of those who wait for it.
  class Waiter {
   public:
    explicit Waiter(KeySpace& keys) : keys_(keys), lease_(keys.budget_) {}
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;
    virtual ~Waiter() { Cancel(); }

    /// Adds a key to wait for, if it is absent or `even_if_present`. Park when all are added.
    [[nodiscard]] bool Await(KeyRef key, bool even_if_present = false);
    /// False if there is nothing to wait for.
    bool Park();
    void Cancel();

   private:
    friend class KeySpace;
    /// Called from within another client's write, so it must leave the key space alone.
    virtual void OnReady() = 0;
    void Advance();
    void Unlink();
    void DropLast();

    KeySpace& keys_;
    Lease lease_;
    std::vector<Entry*> missing_;
    std::uint64_t since_ = 0;
    Waiter* previous_ = nullptr;  // A ring through missing_.back()'s waiters; null if not parked.
    Waiter* next_ = nullptr;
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
    Value value;
    std::uint64_t written_at = 0;
    std::size_t awaited_by = 0;
    Waiter* oldest_waiter = nullptr;
    std::list<Value> queue;
    Lease lease;

    KeyRef key() const { return {scope, name}; }
    bool present() const { return value || !queue.empty(); }
  };

  Entry* FindOrCreate(KeyRef key);
  void EraseIfUnused(Entry& entry);
  template <typename Change>
  bool Write(KeyRef key, bool wake, const Change& change);

  Budget& budget_;
  KeyTable<Entry> entries_;
  std::unordered_map<std::uint32_t, std::size_t> values_in_scope_;
  std::uint64_t writes_ = 0;
};

}  // namespace sdrv::store
