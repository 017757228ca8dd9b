#include <benchmark/benchmark.h>

#include <deque>
#include <string>
#include <vector>

#include "common/base/error.h"
#include "server/store/key_space.h"

namespace sdrv::store {
namespace {

/// A key space, and a key for each of as many ranks as the benchmark's argument says.
struct World {
  explicit World(const benchmark::State& state) {
    for (int rank = 0; rank < state.range(0); ++rank) {
      names.push_back("/default_pg/0//cpu//0/" + std::to_string(rank));
    }
  }
  void SetAll() {
    for (const std::string& name : names) SDRV_CHECK(keys.Set({0, name}, value));
  }
  void DeleteAll() {
    for (const std::string& name : names) SDRV_CHECK(keys.Delete({0, name}));
  }

  Budget budget{SIZE_MAX};
  KeySpace keys{budget};
  std::vector<std::string> names;
  std::string value = std::string(64, 'v');
};

void Get(benchmark::State& state) {
  World world(state);
  world.SetAll();
  for ([[maybe_unused]] auto iteration : state) {
    for (const std::string& name : world.names) {
      benchmark::DoNotOptimize(&world.keys.Get({0, name}));
    }
  }
  state.SetItemsProcessed(state.iterations() * state.range(0));
}
BENCHMARK(Get)->Arg(2000)->Arg(100'000);

void Overwrite(benchmark::State& state) {
  World world(state);
  world.SetAll();
  for ([[maybe_unused]] auto iteration : state) world.SetAll();
  state.SetItemsProcessed(state.iterations() * state.range(0));
}
BENCHMARK(Overwrite)->Arg(2000);

void CreateAndDelete(benchmark::State& state) {
  World world(state);
  for ([[maybe_unused]] auto iteration : state) {
    world.SetAll();
    world.DeleteAll();
  }
  state.SetItemsProcessed(state.iterations() * state.range(0));
}
BENCHMARK(CreateAndDelete)->Arg(2000);

/// An item is one key of one waiter.
void AllWaitForAll(benchmark::State& state) {
  struct Waiter : KeySpace::Waiter {
    using KeySpace::Waiter::Waiter;
    void OnReady() override {}
  };
  World world(state);
  std::deque<Waiter> waiters;
  while (waiters.size() < world.names.size()) waiters.emplace_back(world.keys);
  for ([[maybe_unused]] auto iteration : state) {
    for (Waiter& waiter : waiters) {
      for (const std::string& name : world.names) SDRV_CHECK(waiter.Await({0, name}));
      SDRV_CHECK(waiter.Park());
    }
    world.SetAll();
    world.DeleteAll();
  }
  state.SetItemsProcessed(state.iterations() * state.range(0) * state.range(0));
}
BENCHMARK(AllWaitForAll)->Arg(2000)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace sdrv::store
