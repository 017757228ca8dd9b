#pragma once

#include <optional>
#include <vector>

#include "client/network.h"
#include "client/plan.h"
#include "client/trainers/trainers.h"

namespace sdrv::client {

/// What the server is likely to assign, going by the launcher alone.
pb::Assignment GuessAssignment(const Plan& plan);

/// Turns an assignment into the commands and environments of this member's trainers.
class Briefing {
 public:
  Briefing(const Options& options, const Plan& plan, const Environment& environment);

  /// Throws if the command contradicts the assignment.
  std::vector<Trainer> Prepare(const pb::Assignment& assignment);

  /// The first trainer, for an assignment guessed from the launcher. It throws what Prepare would,
  /// and a usage Error for an unknown placeholder.
  Trainer Rehearse() const;

 private:
  Trainer PrepareRank(const pb::Assignment& assignment, std::uint32_t offset,
                      const Environment& inherited, bool completes_launcher) const;

  const Options& options_;
  const Plan& plan_;
  const Environment& environment_;
  InterfaceChoice interface_;
};

}  // namespace sdrv::client
