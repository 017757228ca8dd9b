#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/member/member.h"
#include "client/plan/trainer_setup.h"
#include "common/os/poll_set.h"

namespace sdrv::client {

/// The processes behind a member's ranks.
class Trainers {
 public:
  virtual ~Trainers() = default;

  /// Returns their pids.
  virtual std::vector<std::uint32_t> Start(const std::vector<Trainer>& trainers) = 0;
  /// For --preload: what the next Start will probably be given.
  virtual void Expect(const std::vector<Trainer>& /*forecast*/) {}
  virtual void Signal(int signal) = 0;
  /// The control connection has changed; -1 if there is none.
  virtual void OnConnection(int /*socket*/) {}
  /// Arranges to tell `member` what becomes of them.
  virtual void AddTo(PollSet& poll_set, Member& member) = 0;
};

}  // namespace sdrv::client
