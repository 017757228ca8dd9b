#include "client/loop/member_loop.h"

#include <bit>

#include "common/base/error.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"
#include "common/os/log.h"
#include "common/os/socket.h"

namespace sdrv::client {
namespace {

/// Long enough for a server to tell the slowest tasks why their world did not form.
constexpr Duration kTimeForLatecomers = 5s;
constexpr Duration kTimeForReport = 500ms;

}  // namespace

MemberLoop::MemberLoop(const Options& options, const Plan& plan, const Environment& environment,
                       TrainerSetup& setup, Trainers& trainers)
    : options_(options),
      plan_(plan),
      environment_(environment),
      setup_(setup),
      trainers_(trainers),
      token_(options.token, environment),
      member_(*this, plan.join, plan.layout, options.grace, Clock::now()) {}

int MemberLoop::Run() {
  try {
    Converse();
  } catch (const ReportedElsewhere&) {
    return kExitFailure;
  }
  ShowProgress("");
  link_.reset();
  const int exit_status = member_.exit_status().value_or(kExitFailure);
  OutliveServer();
  return exit_status;
}

void MemberLoop::Converse() {
  while (true) {
    const TimePoint now = Clock::now();
    if (now >= member_.NextDeadline()) member_.OnTimer(now);
    if (member_.exit_status()) return;
    if (member_.wants_server()) Seek(now);

    PollSet poll_set;
    // Trainers come first: what has happened to them may change what the server's word means.
    trainers_.AddTo(poll_set, member_);
    if (link_) poll_set.Watch(link_->fd(), link_->events(), [this] { OnLinkReady(); });
    if (connector_) {
      connector_->AddTo(poll_set);
      poll_set.WakeBy(member_.search_deadline());
    }
    poll_set.WakeBy(member_.NextDeadline());
    poll_set.Wait();
  }
}

void MemberLoop::Seek(TimePoint now) {
  if (!connector_) connector_.emplace(options_, plan_, environment_, token_, spawned_);
  link_ = connector_->Step(now);
  if (link_) {
    connector_.reset();
    return member_.OnConnected(now);
  }
  if (now < member_.search_deadline()) return;
  const pb::Join& join = plan_.join;
  if (join.has_obstacle()) {
    throw Error(static_cast<int>(join.obstacle().exit_status()), join.obstacle().reason());
  }
  // The usual speaker may be among the tasks that never started. So ranks 0, 1, 16, 256 and so on
  // speak too, which in any world is a few lines.
  const std::uint32_t index = plan_.launch.index.value_or(2);
  const bool is_deputy =
      index == 0 || (std::has_single_bit(index) && std::countr_zero(index) % 4 == 0);
  if (!SpeaksWithoutServer(plan_) && !(plan_.launch.managed && is_deputy)) {
    throw ReportedElsewhere{};
  }
  Fail("world {}: timed out after {}: {}", join.world_id(), FormatDuration(options_.timeout),
       connector_->Report());
}

void MemberLoop::OnLinkReady() {
  link_->OnReady();
  while (const auto message = link_ ? link_->Receive() : std::nullopt) {
    member_.OnMessage(*message, Clock::now());
  }
  if (link_ && link_->failure()) {
    link_.reset();
    member_.OnDisconnected();
  }
}

/// A scheduler may kill the server that we started as soon as this host's last task has ended.
void MemberLoop::OutliveServer() const {
  const bool is_watcher = started_ && !plan_.join.supervised();
  if (!spawned_ || is_watcher) return;
  PollSet poll_set;
  poll_set.Watch(spawned_->alive.get(), POLLIN, [] {});
  poll_set.WakeBy(Clock::now() +
                  (plan_.launch.managed && !started_ ? kTimeForLatecomers : kTimeForReport));
  poll_set.Wait();
}

void MemberLoop::Send(const pb::ClientMessage& message) { link_->Send(message); }

void MemberLoop::Print(const pb::Notice& notice) {
  if (notice.kind() == pb::Notice::PROGRESS) {
    if (LogEnabled(Level::kWarning)) ShowProgress(notice.text());
    return;
  }
  const Level level = notice.kind() == pb::Notice::ERROR ? Level::kError : Level::kWarning;
  Log(level, notice.text());
  for (const std::string_view line : Split(notice.detail(), "\n")) Logf(level, "  | {}", line);
}

pb::Ports MemberLoop::Reserve(std::uint32_t count) {
  // The last attempt's ports are let go only now, so that its stragglers cannot reach the next.
  std::vector<Fd> former = std::exchange(reserved_ports_, {});
  pb::Ports ports;
  while (reserved_ports_.size() < std::min<std::size_t>(count, kMaxReservedPorts + 1)) {
    try {
      reserved_ports_.push_back(ReserveFreePort(IpAddress(), options_.port_range));
      ports.add_ports(LocalPort(reserved_ports_.back()));
    } catch (const Error& error) {
      if (!former.empty()) {
        former.clear();
        continue;
      }
      ports.set_error(error.what());
      break;
    }
  }
  return ports;
}

std::vector<std::uint32_t> MemberLoop::Start(const pb::Assignment& assignment) {
  ShowProgress("");
  started_ = true;
  return trainers_.Start(setup_.Prepare(assignment));
}

}  // namespace sdrv::client
