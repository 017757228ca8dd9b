#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "common/os/address.h"
#include "server/store/codec.h"
#include "server/store/key_space.h"

namespace sdrv::store {

/// Gives each init_process_group of a world its own copy of the process-group keys. PyTorch
/// reuses their names and never deletes them, so on a plain store the second init reads the
/// addresses of the first.
///
/// A connection that announced itself, as init_process_group does, enrols in the newest round when
/// it first touches such a key. A new round opens when that one is full and one of its ranks has
/// moved on. Other connections, such as clones, follow the rank in their process.
class Rounds {
  struct Round;

 public:
  /// As far as PING reveals it, which is from PyTorch 2.5 on.
  struct Process {
    IpAddress address;
    std::uint32_t pid = 0;
    auto operator<=>(const Process&) const = default;
  };

  /// One connection's part.
  class Client {
   public:
    explicit Client(Rounds& rounds) : rounds_(rounds) {}
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    ~Client();

    void Identify(const Process& process) {
      if (!round_) process_ = process;
    }
    void Announce() { announced_ = true; }

    KeyRef Scoped(std::string_view name) {
      if (rounds_.world_size_ == 0 || !IsProcessGroupKey(name)) return {0, name};
      if (!round_) rounds_.Admit(*this);
      return {visible_scope(), name};
    }
    /// The scope of those of `keys` that have one, or else 0.
    std::uint32_t ScopeOf(StringList keys);
    /// The round whose keys this client would list.
    std::uint32_t visible_scope() const;

   private:
    friend class Rounds;
    static bool IsProcessGroupKey(std::string_view name) {
      return name.starts_with("/default_pg/") || name.starts_with("//worker/attempt_");
    }

    Rounds& rounds_;
    std::optional<Process> process_;
    std::shared_ptr<Round> round_;
    bool announced_ = false;
    bool enrolled_ = false;
  };

  /// With a `world_size` of 0 there are no rounds, and the store is a plain one.
  Rounds(KeySpace& keys, std::uint32_t world_size);

 private:
  void Admit(Client& client);

  KeySpace& keys_;
  std::uint32_t world_size_;
  std::shared_ptr<Round> newest_;
  std::map<Process, const Client*> latest_enrolled_;
};

}  // namespace sdrv::store
