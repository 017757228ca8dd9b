#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"
#include "proto/member.pb.h"
#include "proto/stacks.pb.h"

// Stalls and stacks, in the terms and words that members, the server and sdrv-ctl share.
namespace sdrv {

/// How long a member may take to look at its ranks.
inline constexpr Duration kTimeToLook = 8s;

inline constexpr std::size_t kLinesOfStacksInLog = 40;

inline bool AwaitsChild(pb::Stack::Awaits awaits) {
  return awaits == pb::Stack::CHILD || awaits == pb::Stack::LOADER;
}
inline bool AwaitsRanks(pb::Stack::Awaits awaits) {
  return pb::Stack::GROUP <= awaits && awaits <= pb::Stack::RENDEZVOUS;
}

/// The shorter of --stall-report and --stall-timeout; 0 if both are off.
Duration FirstStallLimit(const pb::Join& join);

/// "rank 13 on gpu004", "ranks 0-12 on gpu[001-004]".
std::string NameRanks(const pb::StackGroup& group);

/// "is blocked in the kernel (nfs_wait_bit_killable)", of the group's ranks or of the child that
/// they wait for. Empty if the frames say it all.
std::string DescribeActivity(const pb::StackGroup& group);

struct StackLine {
  enum Kind : std::uint8_t { kHeading, kOwnFrame, kOther };
  Kind kind;
  std::string text;
};

/// At most `max_lines`, though always the first group and the last. The text is printable.
std::vector<StackLine> RenderStacks(const pb::Stacks& stacks, std::size_t max_lines);

/// The same as one text, of a length that suits a log.
std::string StacksText(const pb::Stacks& stacks);

}  // namespace sdrv
