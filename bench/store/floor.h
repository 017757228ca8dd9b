#pragma once

#include <cstdint>

namespace sdrv::bench {

/// Stands in for the first bytes of each request to store_floor, which knows no protocol.
struct FloorHeader {
  std::uint32_t request_bytes;
  std::uint32_t reply_bytes;
};

}  // namespace sdrv::bench
