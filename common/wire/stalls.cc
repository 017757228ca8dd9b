#include "common/wire/stalls.h"

#include <algorithm>

#include "common/base/host_list.h"
#include "common/base/text.h"
#include "common/wire/roles.h"

namespace sdrv {
namespace {

constexpr int kForeignFramesShown = 3;
constexpr int kOwnFramesShown = 4;

std::vector<StackLine> RenderGroup(const pb::StackGroup& group) {
  std::vector<const pb::Frame*> frames;
  int own = 0;
  int foreign = 0;
  std::size_t width = 0;
  for (const pb::Frame& frame : group.stack().frames()) {
    if (frame.own() ? own++ >= kOwnFramesShown : own > 0 || foreign++ >= kForeignFramesShown) {
      continue;
    }
    frames.push_back(&frame);
    width = std::max(width, frame.function().size());
  }
  std::string heading = NameRanks(group);
  if (group.count() == 1 && group.pid() != 0) heading += fmt::format(" (pid {})", group.pid());
  if (AwaitsChild(group.stack().awaits())) {
    heading += group.count() == 1 ? fmt::format(" waits for its child {}, which", group.child_pid())
                                  : " each wait for a child, which";
  }
  if (const std::string activity = DescribeActivity(group); !activity.empty()) {
    heading += " " + activity;
  }
  std::vector<StackLine> lines{{StackLine::kHeading, Printable(heading) + (width > 0 ? ":" : "")}};
  for (const pb::Frame* frame : frames) {
    lines.push_back({frame->own() ? StackLine::kOwnFrame : StackLine::kOther,
                     Printable(fmt::format("    {:{}}  {}:{}", frame->function(), width,
                                           frame->file(), frame->line()))});
  }
  return lines;
}

}  // namespace

Duration FirstStallLimit(const pb::Join& join) {
  const auto [less, more] = std::minmax({join.stall_report_ms(), join.terms().stall_timeout_ms()});
  return BoundedDuration(less == 0 ? more : less);
}

std::string NameRanks(const pb::StackGroup& group) {
  return fmt::format("{} {} on {}", OfRole(group.role(), group.count() == 1 ? "rank" : "ranks"),
                     ShortList(group.ranks()), ShortList(group.hosts()));
}

std::string DescribeActivity(const pb::StackGroup& group) {
  const pb::Stack& stack = group.stack();
  const bool is_one = group.count() == 1 || AwaitsChild(stack.awaits());
  const std::string is = is_one ? "is " : "are ";
  const std::string where =
      stack.kernel_function().empty() ? "" : " (" + stack.kernel_function() + ")";
  std::string text;
  switch (stack.activity()) {
    case pb::Stack::WAITING:
      text = stack.kernel_function().find("nanosleep") != std::string::npos
                 ? is + "sleeping"
                 : is + "waiting" + (stack.frames().empty() ? where : "");
      break;
    case pb::Stack::POLLING:
      text = is + "polling";
      break;
    case pb::Stack::BUSY:
      text = is + "busy";
      break;
    case pb::Stack::SPINNING:
      text = is + (stack.frames().empty() ? "spinning" : "busy");
      break;
    case pb::Stack::BLOCKED:
      text = is + "blocked in the kernel" + where;
      break;
    case pb::Stack::STOPPED:
      text = is + "stopped";
      break;
    case pb::Stack::ENDED:
      return is_one ? "has exited" : "have exited";
    default:
      return "did not answer";
  }
  return AwaitsRanks(stack.awaits()) && !stack.frames().empty() ? "" : text;
}

std::vector<StackLine> RenderStacks(const pb::Stacks& stacks, std::size_t max_lines) {
  if (stacks.groups().empty()) return {};
  // The last group is the largest, and shows what is normal.
  std::vector<StackLine> tail = RenderGroup(*stacks.groups().rbegin());
  if (!stacks.hint().empty()) tail.push_back({StackLine::kOther, Printable(stacks.hint())});
  std::vector<StackLine> lines;
  int shown = 0;
  for (; shown + 1 < stacks.groups_size(); ++shown) {
    const std::vector<StackLine> group = RenderGroup(stacks.groups(shown));
    if (shown > 0 && lines.size() + group.size() + 1 + tail.size() > max_lines) break;
    lines.insert(lines.end(), group.begin(), group.end());
  }
  if (const std::size_t left = stacks.omitted_groups() + stacks.groups_size() - 1 - shown) {
    lines.push_back(
        {StackLine::kOther, fmt::format("({} not shown; sdrv-ctl stacks has --rank and --json)",
                                        Counted(left, "more group"))});
  }
  lines.insert(lines.end(), tail.begin(), tail.end());
  return lines;
}

std::string StacksText(const pb::Stacks& stacks) {
  std::string text;
  for (const StackLine& line : RenderStacks(stacks, kLinesOfStacksInLog)) text += line.text + "\n";
  return text;
}

}  // namespace sdrv
