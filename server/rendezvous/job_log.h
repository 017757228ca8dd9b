#pragma once

#include <string>
#include <vector>

#include "server/rendezvous/roster.h"

namespace sdrv::rendezvous {

/// Writes to a world's logs through its members: one line in each log, however many share it.
class JobLog {
 public:
  JobLog(Effects& effects, Roster& roster, std::string world_id)
      : effects_(effects), roster_(roster), world_id_(std::move(world_id)) {}

  /// `preferred` speaks for its own log.
  void Say(pb::Notice::Kind kind, const std::string& text, const std::string& detail = "",
           Member* preferred = nullptr) const;
  /// On terminals it replaces the line before; `for_files` sends it to the other logs too.
  void SayProgress(const std::string& text, bool for_files) const;
  /// In that one's log alone, whether or not it is a member.
  void SayTo(ConnectionId to, const std::string& text,
             pb::Notice::Kind kind = pb::Notice::ERROR) const;
  /// Errors that a silent member may never have printed go to another that shares its log.
  void SayAgainFor(Member& silent) const;

  /// One member for each log.
  std::vector<Member*> Speakers(Member* preferred = nullptr) const;

 private:
  pb::Notice Line(pb::Notice::Kind kind, const std::string& text,
                  const std::string& detail = "") const;
  void Give(Member& speaker, const pb::Notice& notice) const;

  Effects& effects_;
  Roster& roster_;
  std::string world_id_;
};

pb::Notice MakeNotice(pb::Notice::Kind kind, const std::string& text);
void SendNotice(Effects& effects, ConnectionId to, const pb::Notice& notice);

/// Sends the server's last word, and lets the connection go.
void SendFinish(Effects& effects, ConnectionId to, int exit_status);

}  // namespace sdrv::rendezvous
