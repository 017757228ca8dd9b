#include "server/rendezvous/snapshot.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "common/base/host_list.h"
#include "common/base/protocol_limits.h"
#include "common/wire/stalls.h"
#include "server/rendezvous/attendance.h"
#include "server/rendezvous/placement.h"

namespace sdrv::rendezvous {
namespace {

class StackTable {
 public:
  explicit StackTable(std::vector<pb::Stack>& stacks) : stacks_(stacks) {}

  std::uint32_t IndexOf(const pb::Stack& stack) {
    const auto [entry, is_new] = indices_.try_emplace(stack.SerializeAsString(), stacks_.size());
    if (is_new) stacks_.push_back(stack);
    return entry->second;
  }

 private:
  std::vector<pb::Stack>& stacks_;
  std::unordered_map<std::string, std::uint32_t> indices_;
};

/// Ranks on the same line are one group, whether we caught them awake or asleep.
std::string GroupKey(pb::Stack stack) {
  if (!stack.frames().empty() && stack.activity() < pb::Stack::BLOCKED) {
    stack.clear_activity();
    stack.clear_kernel_function();
    if (!AwaitsChild(stack.awaits())) stack.clear_awaits();
  }
  return stack.SerializeAsString();
}

/// NCCL knows a process by its pid, and by an address that need not be one that we know.
void MarkThoseBehind(const pb::CollectiveCounts& counts, const std::vector<Member*>& seats,
                     std::vector<SeenRank>& ranks) {
  if (counts.behind().empty()) return;
  std::unordered_map<std::string, std::string_view> hosts;
  for (const Member* member : seats) {
    hosts[member->assignment.own_addr()] = member->host();
    for (const IpAddress& address : AddressesOf(*member)) hosts[address.Text()] = member->host();
  }
  std::unordered_map<std::uint32_t, std::map<std::string_view, SeenRank*>> by_pid;
  for (SeenRank& rank : ranks) by_pid[rank.view.pid()][rank.host] = &rank;
  for (const pb::CollectiveCounts::Process& process : counts.behind()) {
    const auto& namesakes = by_pid[process.pid()];
    const auto found =
        namesakes.size() == 1 ? namesakes.begin() : namesakes.find(hosts[process.address()]);
    if (found != namesakes.end()) found->second->is_behind = true;
  }
}

}  // namespace

Snapshot::Snapshot(const std::vector<Member*>& seats, const Survey& survey) {
  const auto views_of = [&](const Member* member) -> const pb::Views& {
    const pb::ClientMessage* const answer = survey.AnswerOf(*member);
    return answer != nullptr ? answer->views() : pb::Views::default_instance();
  };
  // Under a launcher such as torchrun, each of our ranks stands for several of the framework's.
  const std::uint32_t tasks = seats.front()->assignment.world_size();
  std::uint32_t scale = 1;
  for (const Member* member : seats) {
    scale = std::max(scale, std::min(views_of(member).world_size(), kMaxWorldSize) / tasks);
  }

  StackTable table(stacks);
  for (const Member* member : seats) {
    const pb::Views& views = views_of(member);
    if (!views.hint().empty()) hint = views.hint();
    if (views.has_counts()) counts = views.counts();
    if (member == seats.front()) progress_age = BoundedDuration(views.progress_age_ms());
    std::vector<std::uint32_t> indices;
    for (const pb::Stack& stack : views.stacks()) indices.push_back(table.IndexOf(stack));

    const bool has_workers = views.world_size() > tasks;
    std::set<std::uint32_t> seen;
    for (pb::RankView view : views.ranks()) {
      if (view.stack() >= indices.size()) continue;
      seen.insert(view.rank());
      view.set_stack(indices[view.stack()]);
      if (!has_workers) view.set_rank(view.rank() * scale);
      ranks.push_back({std::move(view), member->host()});
    }
    for (std::uint32_t i = 0; !has_workers && i < member->ranks.size(); ++i) {
      const std::uint32_t task = member->assignment.first_rank() + i;
      if (seen.contains(task)) continue;
      pb::Stack stack;
      const Rank& rank = member->ranks[i];
      if (rank.exit_code || rank.signal) stack.set_activity(pb::Stack::ENDED);
      pb::RankView view;
      view.set_stack(table.IndexOf(stack));
      view.set_pid(rank.pid);
      for (std::uint32_t worker = 0; worker < scale; ++worker) {
        view.set_rank((task * scale) + worker);
        ranks.push_back({view, member->host()});
      }
    }
  }
  std::ranges::stable_sort(ranks, {}, &SeenRank::rank);
  if (counts) MarkThoseBehind(*counts, seats, ranks);
}

std::vector<pb::StackGroup> Snapshot::Groups(
    const std::function<bool(const SeenRank&)>& wanted) const {
  std::map<std::string, std::vector<const SeenRank*>> by_key;
  std::vector<std::vector<const SeenRank*>*> by_stack;
  by_stack.reserve(stacks.size());
  for (const pb::Stack& stack : stacks) by_stack.push_back(&by_key[GroupKey(stack)]);
  for (const SeenRank& rank : ranks) {
    if (wanted(rank)) by_stack[rank.view.stack()]->push_back(&rank);
  }

  std::vector<const std::vector<const SeenRank*>*> lists;
  for (const auto& [key, list] : by_key) {
    if (!list.empty()) lists.push_back(&list);
  }
  std::ranges::sort(lists, {}, [&](const auto* list) {
    const bool waits_for_others = AwaitsRanks(StackOf(*list->front()).awaits());
    return std::tuple(list->size(), waits_for_others, list->front()->rank());
  });
  std::vector<pb::StackGroup> groups;
  for (const auto* list : lists) {
    *groups.emplace_back(GroupOf(*list)).mutable_stack() = StackOf(*list->front());
  }
  return groups;
}

pb::StackGroup GroupOf(const std::vector<const SeenRank*>& ranks) {
  pb::StackGroup group;
  std::vector<std::uint32_t> numbers;
  std::vector<std::string> hosts;
  for (const SeenRank* rank : ranks) {
    if (numbers.empty() || numbers.back() != rank->rank()) numbers.push_back(rank->rank());
    if (hosts.empty() || hosts.back() != rank->host) hosts.push_back(rank->host);
  }
  group.set_ranks(FormatRanges(numbers));
  group.set_hosts(SortedHostList(std::move(hosts)));
  group.set_count(static_cast<std::uint32_t>(numbers.size()));
  if (ranks.empty()) return group;
  group.set_pid(ranks.front()->view.pid());
  group.set_child_pid(ranks.front()->view.child_pid());
  return group;
}

pb::Stacks Abridge(std::vector<pb::StackGroup> groups, std::size_t limit, const std::string& hint) {
  pb::Stacks stacks;
  stacks.set_hint(hint);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (i + 1 < limit || i + 1 == groups.size()) *stacks.add_groups() = std::move(groups[i]);
  }
  stacks.set_omitted_groups(static_cast<std::uint32_t>(groups.size() - stacks.groups_size()));
  return stacks;
}

}  // namespace sdrv::rendezvous
