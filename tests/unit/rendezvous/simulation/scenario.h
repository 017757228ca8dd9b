#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "proto/member.pb.h"
#include "tests/unit/rendezvous/simulation/timeline.h"

namespace sdrv::simulation {

inline constexpr std::uint32_t kHosts = 6;
inline constexpr Duration kHeartbeat = 2s;
inline constexpr Duration kTimeout = 20s;
inline constexpr Duration kGrace = 3s;

/// One `srun sdrv-client ... && sdrv-client ...`, or the same started by hand.
struct Launch {
  Launch(std::string world_id, Dice& dice) : id(std::move(world_id)), tasks(dice.Between(1, 5)) {
    by_hand = dice.Percent(35);
    indexed = !by_hand || dice.Percent(50);
    calls = !by_hand && dice.Percent(35) ? 2 : 1;
    supervised = dice.Percent(60);
    if (supervised) {
      ranks_per_task = dice.Between(1, 2);
      terms.set_max_restarts(dice.Between(0, 2));
      terms.set_continue_on_failure(dice.Percent(10));
    }
    if (supervised && dice.Percent(65)) {
      terms.set_min_nodes(dice.Between(1, tasks));
      terms.set_max_nodes(dice.Between(terms.min_nodes(), tasks));
    } else {
      terms.set_world_size(tasks * ranks_per_task);
    }
    terms.set_server_store(dice.Percent(30));
    terms.set_order_by_host(dice.Percent(20));
    if (dice.Percent(20)) terms.add_reserve_ports("EXTRA_PORT");
  }

  /// Whether a member may be left over, and end without having run anything.
  bool may_have_spares() const {
    return terms.world_size() == 0 || (by_hand && terms.max_restarts() > 0);
  }

  std::string id;
  std::uint32_t tasks;
  std::uint32_t ranks_per_task = 1;
  std::uint32_t calls = 1;
  bool by_hand = false;
  bool indexed = true;
  bool supervised = false;
  pb::Terms terms;
};

/// Who a client really is, whatever the server makes of it.
struct Identity {
  const Launch* launch = nullptr;
  std::uint32_t task = 0;
  std::uint32_t call = 0;
  std::uint32_t host = 0;
  std::uint32_t pid = 0;

  std::string Name() const {
    return fmt::format("{}/task{}/call{}/pid{}", launch->id, task, call, pid);
  }

  pb::Join ToJoin() const {
    pb::Join join;
    join.set_world_id(launch->id);
    *join.mutable_terms() = launch->terms;
    join.set_member_id(std::to_string(pid));
    if (launch->indexed) join.set_index(task);
    join.set_rank_count(launch->ranks_per_task);
    join.set_launched(launch->by_hand ? 0 : launch->tasks);
    join.set_host(fmt::format("node{}", host));
    join.set_log_name(launch->by_hand ? join.host() : "");
    join.set_pid(pid);
    join.set_timeout_ms(kTimeout.count());
    join.set_heartbeat_ms(kHeartbeat.count());
    join.set_supervised(launch->supervised);
    return join;
  }
};

enum class Fault : std::uint8_t {
  kCrash,
  kHostDeath,
  kReset,
  kPartition,
  kDuplicate,
  kSignal,
  kAbort,
  kServerLoss,
};

/// What a seed stands for. Each has only some kinds of fault, so that none always masks another.
struct Scenario {
  explicit Scenario(Dice& dice) {
    launches.emplace_back("a", dice);
    if (dice.Percent(15)) launches.emplace_back("b", dice);
    start_spread = dice.Percent(60) ? 100ms : 8s;
    run_time = dice.Percent(50) ? 300ms : 15s;
    max_latency = dice.Percent(50) ? 5ms : 400ms;
    if (dice.Percent(10)) return;

    failure_percent = dice.Percent(40) ? 20 : 0;
    for (int kind = 0; kind <= static_cast<int>(Fault::kServerLoss); ++kind) {
      const auto fault = static_cast<Fault>(kind);
      const bool ends_all = fault >= Fault::kSignal;
      if (!dice.Percent(ends_all ? 8 : 35)) continue;
      faults.insert(faults.end(), dice.Between(1, fault == Fault::kReset ? 6 : 2), fault);
    }
  }

  /// Whether all must go well. A hand-started spare that misses its world waits in vain for
  /// another.
  bool calm() const {
    const auto may_be_left_over = [](const Launch& launch) {
      return launch.by_hand && launch.terms.world_size() == 0 &&
             launch.tasks > launch.terms.min_nodes();
    };
    return faults.empty() && failure_percent == 0 &&
           std::ranges::none_of(launches, may_be_left_over);
  }

  std::vector<Launch> launches;
  Duration start_spread{};
  Duration run_time{};
  Duration max_latency{};
  std::uint32_t failure_percent = 0;  ///< Of trainers.
  std::vector<Fault> faults;
};

}  // namespace sdrv::simulation
