#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/member.h"
#include "client/poll_set.h"
#include "common/environment.h"

namespace sdrv::client {

/// All that it takes to start one rank.
struct Trainer {
  std::uint32_t rank = 0;
  std::uint32_t attempt = 0;
  std::vector<std::string> command;
  Environment environment;
  std::string error_file;
};

/// The processes behind a member's ranks.
class Trainers {
 public:
  virtual ~Trainers() = default;

  /// Returns their pids.
  virtual std::vector<std::uint32_t> Start(const std::vector<Trainer>& trainers) = 0;
  virtual void Signal(int signal) = 0;
  /// Arranges to tell `member` what becomes of them.
  virtual void AddTo(PollSet& poll_set, Member& member) = 0;
};

}  // namespace sdrv::client
