#pragma once

#include <cstdint>
#include <string>

namespace sdrv::client {

/// One bit for each CPU that this process may run on.
std::string CpuMask();

std::uint32_t CountCpus();

}  // namespace sdrv::client
