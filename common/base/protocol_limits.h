#pragma once

#include <cstddef>
#include <cstdint>

// Limits that the client checks for the user's sake and the server for its own.
namespace sdrv {

/// Above a million, and small enough that naming the missing ranks takes milliseconds.
inline constexpr std::uint32_t kMaxWorldSize = 1U << 22U;
/// More than any host has CPUs.
inline constexpr std::uint32_t kMaxRanksPerMember = 4096;
inline constexpr std::size_t kMaxWorldIdBytes = 255;
inline constexpr std::size_t kMaxReservedPorts = 64;
/// MIG cuts eight GPUs into 56.
inline constexpr std::size_t kMaxGpusPerMember = 256;
inline constexpr std::size_t kMaxAddressesPerMember = 64;
/// The end of a traceback says the most, and a log should stay readable.
inline constexpr std::size_t kMaxTracebackBytes = 16U << 10U;

/// What a server needs beside its peers' sockets: listeners, the log, the state directory,
/// sdrv-ctl.
inline constexpr std::size_t kSpareDescriptors = 32;

}  // namespace sdrv
