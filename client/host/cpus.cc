#include "client/host/cpus.h"

#include <sched.h>

#include <bit>

namespace sdrv::client {

std::string CpuMask() {
  std::string mask(1024, '\0');  // Linux has at most 8,192 CPUs.
  sched_getaffinity(0, mask.size(), reinterpret_cast<cpu_set_t*>(mask.data()));
  return mask.substr(0, mask.find_last_not_of('\0') + 1);
}

std::uint32_t CountCpus() {
  std::uint32_t count = 0;
  for (const char byte : CpuMask()) count += std::popcount(static_cast<unsigned char>(byte));
  return count;
}

}  // namespace sdrv::client
