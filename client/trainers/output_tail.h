#pragma once

#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "proto/member.pb.h"

namespace sdrv::client {

/// Keeps the end of one trainer's output, to tell what it said last and with which exception.
class OutputTail {
 public:
  void Feed(std::string_view bytes, TimePoint now);
  pb::LastOutput Read(TimePoint now) const;

 private:
  std::string text_;
  TimePoint last_error_at_;  ///< When the latest traceback began.
};

}  // namespace sdrv::client
