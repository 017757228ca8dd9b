#include "client/plan/trainer_setup.h"

#include <algorithm>

#include "client/frameworks/error_file.h"
#include "client/frameworks/node_launcher.h"
#include "client/frameworks/variables.h"
#include "client/host/command.h"
#include "common/base/error.h"
#include "common/base/text.h"

namespace sdrv::client {
namespace {

/// sdrv sets these only where they are needed; elsewhere a placeholder gets the inherited value.
bool IsSometimesExported(std::string_view name) {
  return std::ranges::count(
             Split("CUDA_VISIBLE_DEVICES GLOO_SOCKET_IFNAME NCCL_SOCKET_IFNAME OMP_NUM_THREADS",
                   " "),
             name) > 0;
}

GpuView ViewOf(const Options& options, const Plan& plan, const pb::Assignment& assignment,
               std::uint32_t offset) {
  // A launcher hands out the GPUs itself.
  const GpuMode mode = plan.join.node_launcher().empty() ? options.gpus : GpuMode::kKeep;
  return ChooseGpuView(mode, assignment.gpus(), {plan.join.gpus().begin(), plan.join.gpus().end()},
                       assignment.first_local_rank() + offset);
}

}  // namespace

MemberFacts FactsOf(const Options& options, const Plan& plan) {
  return {.join = plan.join,
          .world_key = plan.hello.world_key(),
          .is_slurm_task = plan.launch.launcher == "slurm",
          .compat = options.compat,
          .gpus = options.gpus,
          .captures_output = options.tee || !options.log_dir.empty()};
}

pb::Assignment GuessAssignment(const Plan& plan) {
  const pb::Join& join = plan.join;
  pb::Assignment guess;
  guess.set_world_size(join.terms().world_size() != 0
                           ? join.terms().world_size()
                           : join.terms().max_nodes() * join.rank_count());
  guess.set_first_rank(join.index() * join.rank_count());
  guess.set_node_rank(join.index());
  guess.set_node_count(plan.members);
  guess.set_master_addr("MASTER_ADDR");
  for (int i = 0; i < join.terms().reserve_ports_size(); ++i) guess.add_reserved_ports(0);
  return guess;
}

TrainerSetup::TrainerSetup(const Options& options, const Plan& plan, const Environment& environment)
    : options_(options),
      plan_(plan),
      environment_(environment),
      interface_(options.iface, environment,
                 (plan.members > 1 && plan.launch.hosts.names.size() != 1) && !options.dry_run) {}

std::vector<Trainer> TrainerSetup::Prepare(const pb::Assignment& assignment) {
  Environment inherited = environment_;
  interface_.Export(assignment, inherited);
  if (assignment.speaks() && assignment.attempt() == 0) {
    const std::string remark = ViewOf(options_, plan_, assignment, 0).remark;
    if (!remark.empty()) Log(Level::kWarning, remark);
    if (options_.server_store && !plan_.join.terms().server_store()) {
      Logf(Level::kWarning, "{} serves its own store, so --store server is ignored",
           plan_.join.node_launcher());
    }
  }
  std::vector<Trainer> trainers;
  for (std::uint32_t offset = 0; offset < plan_.join.rank_count(); ++offset) {
    const Trainer& trainer =
        trainers.emplace_back(PrepareRank(assignment, offset, inherited, true));
    Logf(Level::kInfo, "rank {} of {} runs: {}", trainer.rank, assignment.world_size(),
         Spell(trainer.command));
  }
  return trainers;
}

Trainer TrainerSetup::Preview() const {
  const pb::Join& join = plan_.join;
  const auto hosts = static_cast<std::uint32_t>(plan_.launch.hosts.names.size());
  // Only then is a node's rank known beforehand, and can a flag be said to contradict it.
  const bool node_is_known =
      plan_.members == 1 || (join.has_index() && !options_.order_by_host && !options_.nodes &&
                             (hosts == 0 || hosts == plan_.members));
  return PrepareRank(GuessAssignment(plan_), 0, environment_, node_is_known);
}

Trainer TrainerSetup::PrepareRank(const pb::Assignment& assignment, std::uint32_t offset,
                                  const Environment& inherited, bool completes_launcher) const {
  const RankPlace place{.assignment = assignment,
                        .rank = assignment.first_rank() + offset,
                        .local_rank = assignment.first_local_rank() + offset,
                        .gpus = ViewOf(options_, plan_, assignment, offset),
                        .error_file = NewErrorFilePath(inherited)};
  const MemberFacts member = FactsOf(options_, plan_);
  const Environment variables = RankVariables(member, place, inherited);
  Trainer trainer{.rank = place.rank,
                  .attempt = assignment.attempt(),
                  .environment = TrainerEnvironment(member, place, inherited, variables),
                  .error_file = place.error_file};
  trainer.command = FillPlaceholders(options_.command, [&](const std::string& name) {
    if (variables.variables().contains(name)) return variables.Get(name);
    if (IsSometimesExported(name)) return trainer.environment.Get(name);
    FailUsage("{{sdrv.{}}} names no variable that sdrv exports; --dry-run lists them", name);
  });
  if (!completes_launcher) return trainer;
  const NodePlace node{assignment.node_rank(), assignment.node_count(), assignment.master_addr(),
                       assignment.master_port(),
                       static_cast<std::uint32_t>(plan_.join.gpus_size())};
  trainer.command = CompleteNodeLauncher(std::move(trainer.command), node, inherited);
  return trainer;
}

}  // namespace sdrv::client
