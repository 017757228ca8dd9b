#include "client/host/devices.h"

#include <glob.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <bit>

#include "common/base/error.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"

namespace sdrv::client {
namespace {

constexpr std::array kGpuLists{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                               "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"};

std::size_t CountFiles(const char* pattern) {
  glob_t matches{};
  glob(pattern, GLOB_NOSORT | GLOB_BRACE, nullptr, &matches);
  const std::size_t count = matches.gl_pathc;
  globfree(&matches);
  return count;
}

std::string Remark(GpuMode mode, const pb::GpuPlan& plan) {
  const bool wanted_node =
      mode == GpuMode::kNode || (mode == GpuMode::kAuto && plan.list_too_short());
  if (plan.binding() == pb::GpuPlan::FENCED && wanted_node) {
    return "each task sees only its own GPUs, which a device cgroup enforces, so --gpus node is "
           "impossible and device LOCAL_RANK may not exist; use srun "
           "--gres-flags=allow-task-sharing "
           "or --gpu-bind=none, or --gpus own";
  }
  if (mode != GpuMode::kAuto || plan.matched().empty()) return "";
  if (plan.binding() == pb::GpuPlan::PARTIAL) {
    return "tasks share some GPUs but not all, so each now sees its host's GPUs in local-rank "
           "order "
           "(--gpus node); --gpus keep leaves them alone";
  }
  return plan.list_too_short()
             ? "some tasks see too few GPUs to select device LOCAL_RANK; if the "
               "script does that, use --gpus node (all GPUs) or --gpus own (LOCAL_RANK=0)"
             : "";
}

}  // namespace

std::vector<std::string> VisibleGpus(const Environment& environment) {
  std::vector<std::string> gpus;
  for (const char* name : kGpuLists) {
    if (!environment.variables().contains(name)) continue;
    const std::string list = environment.Get(name);
    for (const std::string_view gpu : Split(list, ", ")) {
      // CUDA ignores the rest of a list from an invalid entry on, which is how "-1" hides all.
      if (gpu.starts_with('-') || gpu == "NoDevFiles" || gpus.size() == kMaxGpusPerMember) break;
      gpus.push_back(ValidUtf8(gpu));
    }
    return gpus;
  }
  gpus.resize(std::min(CountFiles("/dev/nvidia[0-9]*"), kMaxGpusPerMember));
  for (std::size_t i = 0; i < gpus.size(); ++i) gpus[i] = std::to_string(i);
  return gpus;
}

bool HasAccelerator() {
  // Asked for every rank of every attempt, and reading /dev is a good part of a restart.
  static const bool kFound =
      CountFiles(
          "/dev/{nvidia*,nvhost*,kfd,dxg,dri/render*,accel*,vfio/[0-9]*,neuron*,davinci*,"
          "cambricon*,mtgpu*,tcaicard*}") > 0;
  return kFound;
}

std::string CpuMask() {
  std::string mask(1024, '\0');  // Linux has at most 8,192 CPUs.
  sched_getaffinity(0, mask.size(), reinterpret_cast<cpu_set_t*>(mask.data()));
  return mask.substr(0, mask.find_last_not_of('\0') + 1);
}

std::uint32_t ParseProcessCount(std::string_view text, const Environment& environment) {
  const std::string word = Lower(Trim(text));
  if (word != "gpu" && word != "cpu" && word != "auto") {
    return ParseCount(text, 1, kMaxRanksPerMember);
  }
  std::uint32_t count =
      word == "cpu" ? 0 : static_cast<std::uint32_t>(VisibleGpus(environment).size());
  if (count > 0) return count;
  if (word == "gpu") {
    FailUsage("no GPU is visible here; ask the scheduler for some, or give a number");
  }
  for (const char byte : CpuMask()) count += std::popcount(static_cast<unsigned char>(byte));
  return std::clamp(count, 1U, kMaxRanksPerMember);
}

GpuView ChooseGpuView(GpuMode mode, const pb::GpuPlan& plan, const std::vector<std::string>& own,
                      std::uint32_t local_rank) {
  GpuView view{.device = local_rank, .local_rank = local_rank, .remark = Remark(mode, plan)};
  if (own.empty()) return view;
  if (std::cmp_greater_equal(local_rank, plan.matched_size())) {
    view.device = local_rank % own.size();
    const bool has_its_own = plan.binding() == pb::GpuPlan::FENCED && own.size() == 1;
    if (mode == GpuMode::kOwn && has_its_own) view.local_rank = 0;
    return view;
  }
  const std::string& gpu = plan.matched(static_cast<int>(local_rank));
  if (mode == GpuMode::kOwn) return {.list = {gpu}};
  if (mode == GpuMode::kNode ||
      (mode == GpuMode::kAuto && plan.binding() == pb::GpuPlan::PARTIAL)) {
    view.list.assign(plan.matched().begin(), plan.matched().end());
  } else {
    view.device = static_cast<std::uint32_t>(std::ranges::find(own, gpu) - own.begin());
  }
  return view;
}

void ExportGpuList(const std::vector<std::string>& list, Environment& environment) {
  bool exported = false;
  for (const char* name : kGpuLists) {
    if (!environment.Has(name)) continue;
    environment.Set(name, Join(list, ","));
    exported = true;
  }
  if (!exported) environment.Set(kGpuLists[0], Join(list, ","));
}

}  // namespace sdrv::client
