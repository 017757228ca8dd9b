#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "proto/member.pb.h"
#include "tests/unit/simulation/timeline.h"

namespace sdrv::simulation {

inline constexpr std::uint32_t kHosts = 7;
inline constexpr Duration kHeartbeat = 2s;
inline constexpr Duration kTimeout = 60s;
inline constexpr Duration kGrace = 3s;
inline constexpr Duration kCheckTimeout = kTimeout + 10s;
/// A partition, and the wait for the next SYN after it, that end well within kTimeout.
inline constexpr Duration kShortOutage = 20s;
inline constexpr Duration kLongOutage = 200s;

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
      terms.set_preemptible(dice.Percent(40));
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
    terms.set_check(dice.Percent(25));
  }

  /// Whether a member may be left over, and end without having run anything.
  bool may_have_spares() const {
    return terms.world_size() == 0 ||
           (by_hand && (terms.max_restarts() > 0 || terms.preemptible()));
  }
  /// How many nodes the world can do without.
  std::uint32_t slack() const { return terms.world_size() == 0 ? tasks - terms.min_nodes() : 0; }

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
  bool lacks_program = false;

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
    join.set_no_spawn(true);
    join.set_timeout_ms(kTimeout.count());
    join.set_heartbeat_ms(kHeartbeat.count());
    join.set_supervised(launch->supervised);
    if (lacks_program) {
      join.mutable_obstacle()->set_exit_status(127);
      join.mutable_obstacle()->set_reason("cannot run the program");
    }
    return join;
  }
};

enum class Fault : std::uint8_t {
  // These concern sdrv alone.
  kReset,
  kRefusal,  ///< A firewall resets a host's connections, and refuses new ones for a while.
  kPartition,
  kLongPartition,
  kServerStall,
  kBlackout,  ///< All hosts are cut off at once.
  // These cost a node.
  kCrash,
  kHostDeath,
  kTermToOne,
  kDuplicate,
  // These are rarer, since they end all or take long.
  kWarning,
  kTermToAll,
  kInterrupt,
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
    max_latency = dice.Percent(50) ? 5ms : 150ms;
    shares_state = dice.Percent(70);
    peers_hang = dice.Percent(50);
    server_ends_when_idle =
        launches.size() == 1 && launches[0].calls == 1 && !launches[0].by_hand && dice.Percent(70);
    if (dice.Percent(8)) return;

    file_delay = dice.Percent(25) ? 12s : 0s;
    is_marathon = dice.Percent(4);
    if (is_marathon) {
      faults = {Fault::kLongPartition, Fault::kReset};
      return;
    }
    failure_percent = dice.Percent(30) ? 12 : 0;
    obstacle_percent = dice.Percent(8) ? 25 : 0;
    if (dice.Percent(40)) unhealthy_host = dice.Between(0, 2);
    flaky_check_percent = dice.Percent(25) ? 15 : 0;
    if (launches[0].slack() > 0 && failure_percent == 0 && dice.Percent(60)) {
      dice.Percent(60) ? bad_host = dice.Between(0, 1) : bad_rank = dice.Between(0, 2);
      launches[0].terms.set_max_restarts(dice.Between(1, 4));
      if (dice.Percent(50)) return;
    }
    for (int kind = 0; kind <= static_cast<int>(Fault::kServerLoss); ++kind) {
      const auto fault = static_cast<Fault>(kind);
      const bool is_rare = fault >= Fault::kWarning || fault == Fault::kLongPartition;
      if (!dice.Percent(fault == Fault::kReset ? 50 : (is_rare ? 5 : 16))) continue;
      faults.insert(faults.end(), dice.Between(1, fault == Fault::kReset ? 6 : 2), fault);
    }
  }

  /// Whether all must go well, and without a word. A hand-started spare that misses its world waits
  /// in vain for another.
  bool calm() const {
    const auto may_be_left_over = [](const Launch& launch) {
      return launch.by_hand && launch.slack() > 0;
    };
    return OnlyTrainersFail() && !bad_host && !bad_rank && file_delay == 0s &&
           std::ranges::none_of(launches, may_be_left_over);
  }

  /// If anything goes wrong, it is the bad host or the bad rank.
  bool OnlyTrainersFail() const {
    const bool checks_fail =
        (unhealthy_host || flaky_check_percent > 0) &&
        std::ranges::any_of(launches, [](const Launch& launch) { return launch.terms.check(); });
    return faults.empty() && failure_percent == 0 && obstacle_percent == 0 && !checks_fail;
  }

  std::vector<Launch> launches;
  Duration start_spread{};
  Duration run_time{};
  Duration max_latency{};
  Duration file_delay{};                  ///< The longest that the key or a report takes to read.
  bool shares_state = false;              ///< Members can read the server's reports.
  bool peers_hang = false;                ///< As on NCCL; on gloo a rank fails when its peer dies.
  bool server_ends_when_idle = false;     ///< As one does that a client started.
  bool is_marathon = false;               ///< The trainers outlast a long partition.
  std::uint32_t failure_percent = 0;      ///< Of trainers.
  std::uint32_t obstacle_percent = 0;     ///< Of tasks.
  std::optional<std::uint32_t> bad_host;  ///< Every trainer there fails.
  std::optional<std::uint32_t> bad_rank;  ///< It fails wherever it runs. 2 stands for all.
  std::optional<std::uint32_t> unhealthy_host;  ///< Every check there fails or hangs.
  std::uint32_t flaky_check_percent = 0;
  std::vector<Fault> faults;
};

}  // namespace sdrv::simulation
