#include "server/rendezvous/job_log.h"

#include <fmt/format.h>

#include <unordered_set>

#include "common/os/log.h"

namespace sdrv::rendezvous {

void JobLog::Say(pb::Notice::Kind kind, const std::string& text, const std::string& detail,
                 Member* preferred) const {
  Logf(Level::kInfo, "world {}: {}", world_id_, text);
  for (Member* speaker : Speakers(preferred)) Give(*speaker, Line(kind, text, detail));
}

void JobLog::SayProgress(const std::string& text, bool for_files) const {
  for (Member* speaker : Speakers()) {
    if (speaker->join.log_is_terminal()) {
      Give(*speaker, Line(pb::Notice::PROGRESS, text));
    } else if (for_files) {
      Give(*speaker, Line(pb::Notice::WARNING, text));
    }
  }
}

void JobLog::SayTo(ConnectionId to, const std::string& text, pb::Notice::Kind kind) const {
  SendNotice(effects_, to, Line(kind, text));
}

void JobLog::SayAgainFor(Member& silent) const {
  const std::vector<pb::Notice> errors = std::exchange(silent.unconfirmed_errors, {});
  if (errors.empty()) return;
  for (Member* speaker : Speakers()) {
    if (speaker->join.log_name() != silent.join.log_name()) continue;
    for (const pb::Notice& error : errors) Give(*speaker, error);
  }
}

std::vector<Member*> JobLog::Speakers(Member* preferred) const {
  std::vector<Member*> speakers;
  std::unordered_set<std::string_view> logs;
  const auto consider = [&](Member* member) {
    if (member != nullptr && member->responsive() && logs.insert(member->join.log_name()).second) {
      speakers.push_back(member);
    }
  };
  consider(preferred);
  // With a file for each task, people read rank 0's.
  for (Member* member : roster_.seats()) consider(member);
  consider(roster_.ByIndex(0));
  for (Member& member : roster_.members()) consider(&member);
  return speakers;
}

pb::Notice JobLog::Line(pb::Notice::Kind kind, const std::string& text,
                        const std::string& detail) const {
  pb::Notice notice = MakeNotice(kind, fmt::format("world {}: {}", world_id_, text));
  notice.set_detail(detail);
  return notice;
}

void JobLog::Give(Member& speaker, const pb::Notice& notice) const {
  SendNotice(effects_, speaker.connection, notice);
  if (notice.kind() == pb::Notice::ERROR) speaker.unconfirmed_errors.push_back(notice);
}

pb::Notice MakeNotice(pb::Notice::Kind kind, const std::string& text) {
  pb::Notice notice;
  notice.set_kind(kind);
  notice.set_text(text);
  return notice;
}

void SendNotice(Effects& effects, ConnectionId to, const pb::Notice& notice) {
  pb::ServerMessage message;
  *message.mutable_notice() = notice;
  effects.Send(to, message);
}

void SendFinish(Effects& effects, ConnectionId to, int exit_status) {
  pb::ServerMessage message;
  message.mutable_finish()->set_exit_status(static_cast<std::uint32_t>(exit_status));
  effects.Send(to, message);
  effects.Dismiss(to);
}

}  // namespace sdrv::rendezvous
