#pragma once

#include <cstdint>
#include <map>

#include "common/os/address.h"
#include "server/buffers/budget.h"
#include "server/store/codec.h"
#include "server/store/key_space.h"
#include "server/store/recent_lists.h"
#include "server/store/rounds.h"

namespace sdrv::store {

struct Options {
  /// gloo's start-up needs 8 W² bytes, which this covers for any world that gloo can serve.
  std::size_t limit_bytes = std::size_t{1} << 30U;
  /// What to take a client for that does not speak the current dialect.
  Dialect old_dialect = Dialect::kOld;
};

/// What the clients of one c10d store share. It must outlive them.
struct Store {
  /// `world_size` is 0 for a store that serves no world.
  Store(const Options& options, std::uint32_t world_size)
      : budget{options.limit_bytes},
        old_dialect(options.old_dialect),
        recent_lists(keys, options.limit_bytes),
        rounds(keys, world_size) {}

  Budget budget;
  Dialect old_dialect;
  KeySpace keys{budget};
  RecentLists recent_lists;
  Rounds rounds;
  /// How many clients have reached init_process_group, by address.
  std::map<IpAddress, std::uint32_t> arrivals;
  std::uint64_t requests = 0;
};

}  // namespace sdrv::store
