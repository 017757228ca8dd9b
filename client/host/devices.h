#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/environment.h"
#include "proto/member.pb.h"

// This task's GPUs and CPUs, and which of the GPUs a rank gets to see.
namespace sdrv::client {

enum class GpuMode : std::uint8_t { kAuto, kNode, kOwn, kKeep };

/// As the environment lists them: numbers, UUIDs or MIG names. Without a list, all of the host's.
std::vector<std::string> VisibleGpus(const Environment& environment);

/// True if the host has a device file that any kind of accelerator might use.
bool HasAccelerator();

/// One bit for each CPU that this process may run on.
std::string CpuMask();

/// The value of --nproc-per-node as a number.
std::uint32_t ParseProcessCount(std::string_view text, const Environment& environment);

struct GpuView {
  std::vector<std::string> list;  ///< Empty if the rank keeps the one it has.
  std::uint32_t device = 0;       ///< Its own GPU's place in the list that it sees.
  std::uint32_t local_rank = 0;   ///< What to export as LOCAL_RANK.
  std::string remark;             ///< For the job's log.
};

GpuView ChooseGpuView(GpuMode mode, const pb::GpuPlan& plan, const std::vector<std::string>& own,
                      std::uint32_t local_rank);

void ExportGpuList(const std::vector<std::string>& list, Environment& environment);

}  // namespace sdrv::client
