#include "server/rendezvous/gpu_matching.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <set>

#include "client/host/devices.h"

namespace sdrv::rendezvous {
namespace {

using GpuLists = std::vector<std::vector<std::string>>;
using client::GpuMode;

bool MatchingExists(const GpuLists& lists, const std::set<std::string>& taken = {}) {
  if (taken.size() == lists.size()) return true;
  return std::ranges::any_of(lists[taken.size()], [&](const std::string& gpu) {
    std::set<std::string> more = taken;
    return more.insert(gpu).second && MatchingExists(lists, more);
  });
}

std::string GpuName(int spelling, int gpu) {
  if (spelling == 0) return std::to_string(gpu);
  return fmt::format("{}-{:08x}-7a1c", spelling == 1 ? "GPU" : "MIG", 0x9e3779b9U * (gpu + 1U));
}

GpuLists DrawGpuLists() {
  const int spelling = *rc::gen::element(0, 1, 2);
  const auto below = [](int limit) { return *rc::gen::resize(100, rc::gen::inRange(0, limit)); };
  const int gpus = 1 + below(7);
  GpuLists lists(1 + below(6));
  for (auto& list : lists) {
    for (int draws = 1 + below(gpus); draws > 0; --draws) {
      const std::string gpu = GpuName(spelling, below(gpus));
      if (std::ranges::count(list, gpu) == 0) list.push_back(gpu);
    }
  }
  return lists;
}

void CheckGpuViews(const GpuLists& lists, GpuMode mode) {
  const pb::GpuPlan plan = MatchGpus(lists, 0);
  const bool exists = MatchingExists(lists);
  RC_ASSERT(plan.matched().empty() == !exists);
  std::set<std::string> used;
  for (std::uint32_t rank = 0; rank < lists.size(); ++rank) {
    const client::GpuView view = client::ChooseGpuView(mode, plan, lists[rank], rank);
    const auto& seen = view.list.empty() ? lists[rank] : view.list;
    RC_ASSERT(view.device < seen.size());
    if (!exists || mode == GpuMode::kKeep) RC_ASSERT(view.list.empty());
    if (!exists) continue;
    RC_ASSERT(used.insert(seen[view.device]).second);
    RC_ASSERT(std::ranges::count(lists[rank], seen[view.device]) == 1);
    if (!view.list.empty()) RC_ASSERT(view.device == view.local_rank);
  }
}

TEST(GpuMatching, WhereverAMatchingExistsEachRankGetsItsOwnOfThoseItWasBoundTo) {
  // A failure prints the seed that replays it.
  EXPECT_TRUE(rc::check([] {
    for (int host = 0; host < 10; ++host) {
      const GpuLists lists = DrawGpuLists();
      for (const GpuMode mode : {GpuMode::kAuto, GpuMode::kNode, GpuMode::kOwn, GpuMode::kKeep}) {
        CheckGpuViews(lists, mode);
      }
    }
  }));
}

TEST(GpuMatching, RanksThatSeeTheSameListGetItInOrder) {
  const pb::GpuPlan plan = MatchGpus(GpuLists(2, {"5", "3", "4"}), 3);
  EXPECT_EQ(plan.binding(), pb::GpuPlan::SAME);
  EXPECT_THAT(plan.matched(), testing::ElementsAre("5", "3"));
}

TEST(GpuMatching, TellsTheKindsOfBindingApart) {
  EXPECT_EQ(MatchGpus({{"0"}, {"1"}}, 2).binding(), pb::GpuPlan::DISJOINT);
  EXPECT_EQ(MatchGpus({{"0", "1"}, {"0"}}, 2).binding(), pb::GpuPlan::PARTIAL);
  EXPECT_EQ(MatchGpus({{"0"}, {"0"}}, 2).binding(), pb::GpuPlan::FENCED);
  EXPECT_EQ(MatchGpus({{"0"}, {"0"}}, 1).binding(), pb::GpuPlan::NONE);
}

}  // namespace
}  // namespace sdrv::rendezvous
