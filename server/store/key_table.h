#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace sdrv::store {

/// Keys of different scopes never meet. Scope 0 is everybody's; rounds.h hands out the others.
struct KeyRef {
  std::uint32_t scope = 0;
  std::string_view name;
  bool operator==(const KeyRef&) const = default;
};

/// Owns entries, which never move, and finds them by their key(). When W ranks all read each
/// other's keys, the server does little but W² lookups, and open addressing spares each the
/// division and the chain of nodes that unordered_map costs.
template <typename Entry>
class KeyTable {
 public:
  Entry* Find(KeyRef key) const { return slots_[Probe(key, Hash(key))].entry.get(); }

  /// The key must be new.
  Entry& Insert(std::unique_ptr<Entry> entry) {
    if (2 * ++size_ > slots_.size()) Grow();
    const std::size_t hash = Hash(entry->key());
    return Place({hash, std::move(entry)});
  }

  void Erase(const Entry& entry) {
    std::size_t gap = Probe(entry.key(), Hash(entry.key()));
    slots_[gap].entry.reset();
    --size_;
    // A probe ends at a gap, so those who had to pass this slot move up.
    for (std::size_t at = Wrap(gap + 1); slots_[at].entry; at = Wrap(at + 1)) {
      if (Wrap(at - slots_[at].hash) < Wrap(at - gap)) continue;
      slots_[gap] = std::move(slots_[at]);
      gap = at;
    }
  }

  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (const Slot& slot : slots_) {
      if (slot.entry) visit(std::as_const(*slot.entry));
    }
  }

 private:
  struct Slot {
    std::size_t hash = 0;
    std::unique_ptr<Entry> entry;
  };

  static std::size_t Hash(KeyRef key) {
    return std::hash<std::string_view>()(key.name) + key.scope;
  }
  std::size_t Wrap(std::size_t index) const { return index & (slots_.size() - 1); }

  /// The slot that holds `key`, or else the one that would.
  std::size_t Probe(KeyRef key, std::size_t hash) const {
    std::size_t at = Wrap(hash);
    while (slots_[at].entry && (slots_[at].hash != hash || slots_[at].entry->key() != key)) {
      at = Wrap(at + 1);
    }
    return at;
  }

  Entry& Place(Slot slot) {
    std::size_t at = Wrap(slot.hash);
    while (slots_[at].entry) at = Wrap(at + 1);
    slots_[at] = std::move(slot);
    return *slots_[at].entry;
  }

  void Grow() {
    for (Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.entry) Place(std::move(slot));
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);  // A power of two, at most half of them used.
  std::size_t size_ = 0;
};

}  // namespace sdrv::store
