#pragma once

#include <algorithm>

#include "common/base/clock.h"

// The times on which members and their server must agree.
namespace sdrv {

/// A member is silent once this many heartbeats in a row are missing; so is a server.
inline constexpr int kMissedHeartbeats = 5;

/// A live member is back well within this time of losing its connection.
inline constexpr Duration kTimeToReturn = 2s;

/// The scheduler signals all tasks at nearly the same time.
inline constexpr Duration kSignalSkew = 1s;

/// How long trainers that were signalled are left alone, since they may be writing a checkpoint.
inline constexpr Duration kTimeToSave = 15min;

/// How long one side that has nothing else to do waits for the other, which is cut off.
inline Duration PatienceWithPartition(Duration timeout, Duration heartbeat) {
  return std::min(timeout, 200 * heartbeat);
}

}  // namespace sdrv
