#include "server/rendezvous/gpu_matching.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/protocol_limits.h"

namespace sdrv::rendezvous {
namespace {

using Lists = std::vector<std::vector<std::string>>;
using Owners = std::map<std::string, std::size_t>;

/// Finds `rank` a free GPU, or one whose owner can move to another: an augmenting path.
bool Place(std::size_t rank, const Lists& lists, Owners& owners, std::set<std::string>& tried) {
  for (const std::string& gpu : lists[rank]) {
    if (owners.try_emplace(gpu, rank).second) return true;
  }
  for (const std::string& gpu : lists[rank]) {
    if (tried.insert(gpu).second && Place(owners[gpu], lists, owners, tried)) {
      owners[gpu] = rank;
      return true;
    }
  }
  return false;
}

pb::GpuPlan::Binding Classify(const Lists& lists) {
  std::set<std::string> all;
  std::size_t total = 0;
  for (const auto& list : lists) {
    all.insert(list.begin(), list.end());
    total += std::set(list.begin(), list.end()).size();
  }
  if (total == all.size() * lists.size()) return pb::GpuPlan::SAME;
  return total == all.size() ? pb::GpuPlan::DISJOINT : pb::GpuPlan::PARTIAL;
}

}  // namespace

pb::GpuPlan MatchGpus(const Lists& lists, std::uint32_t gpus_on_host) {
  pb::GpuPlan plan;
  if (lists.size() > kMaxGpusPerMember || std::ranges::any_of(lists, &Lists::value_type::empty)) {
    return plan;
  }
  for (std::size_t rank = 0; rank < lists.size(); ++rank) {
    if (rank >= lists[rank].size()) plan.set_list_too_short(true);
  }
  Owners owners;
  for (std::size_t rank = 0; rank < lists.size(); ++rank) {
    if (std::set<std::string> tried; !Place(rank, lists, owners, tried)) {
      if (gpus_on_host >= lists.size()) plan.set_binding(pb::GpuPlan::FENCED);
      return plan;
    }
  }
  std::vector<std::string> matched(lists.size());
  for (const auto& [gpu, rank] : owners) matched[rank] = gpu;
  plan.mutable_matched()->Assign(matched.begin(), matched.end());
  plan.set_binding(Classify(lists));
  return plan;
}

}  // namespace sdrv::rendezvous
