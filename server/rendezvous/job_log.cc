#include "server/rendezvous/job_log.h"

#include <fmt/format.h>

#include <unordered_set>

#include "common/log.h"

namespace sdrv::rendezvous {

void JobLog::Say(pb::Notice::Kind kind, const std::string& text, const std::string& detail,
                 const Member* preferred) const {
  Logf(Level::kInfo, "world {}: {}", world_id_, text);
  for (const Member* speaker : Speakers(preferred)) Send(speaker->connection, kind, text, detail);
}

void JobLog::SayProgress(const std::string& text, bool for_files) const {
  for (const Member* speaker : Speakers()) {
    if (speaker->join.log_is_terminal()) {
      Send(speaker->connection, pb::Notice::PROGRESS, text, "");
    } else if (for_files) {
      Send(speaker->connection, pb::Notice::WARNING, text, "");
    }
  }
}

void JobLog::SayTo(ConnectionId to, const std::string& text) const {
  Send(to, pb::Notice::ERROR, text, "");
}

std::vector<const Member*> JobLog::Speakers(const Member* preferred) const {
  std::vector<const Member*> speakers;
  std::unordered_set<std::string_view> logs;
  const auto consider = [&](const Member* member) {
    if (member != nullptr && member->responsive() && logs.insert(member->join.log_name()).second) {
      speakers.push_back(member);
    }
  };
  consider(preferred);
  // With a file for each task, people read rank 0's.
  for (const Member* member : roster_.seats()) consider(member);
  consider(roster_.ByIndex(0));
  for (const Member& member : roster_.members()) consider(&member);
  return speakers;
}

void JobLog::Send(ConnectionId to, pb::Notice::Kind kind, const std::string& text,
                  const std::string& detail) const {
  SendNotice(effects_, to, kind, fmt::format("world {}: {}", world_id_, text), detail);
}

void SendNotice(Effects& effects, ConnectionId to, pb::Notice::Kind kind, const std::string& text,
                const std::string& detail) {
  pb::ServerMessage message;
  message.mutable_notice()->set_kind(kind);
  message.mutable_notice()->set_text(text);
  message.mutable_notice()->set_detail(detail);
  effects.Send(to, message);
}

void SendFinish(Effects& effects, ConnectionId to, int exit_status) {
  pb::ServerMessage message;
  message.mutable_finish()->set_exit_status(static_cast<std::uint32_t>(exit_status));
  effects.Send(to, message);
  effects.Dismiss(to);
}

}  // namespace sdrv::rendezvous
