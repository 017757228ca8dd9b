#include "server/rendezvous/reception.h"

#include <algorithm>

#include "common/base/error.h"
#include "server/rendezvous/terms.h"

namespace sdrv::rendezvous {

Admission Reception::admission() const {
  return {founder_, roster_, latecomers_, attempt_.has_value(), attempt_ && attempt_->supervised()};
}

Member* Reception::Admit(const Applicant& applicant, TimePoint now) {
  const pb::Join& join = applicant.join;
  auto objection = FindDisagreement(founder_, join);
  // A launcher sends no other in its place, so this may be the end of the world.
  const bool is_obstacle = objection && IsClosed(founder_) && !attempt_ && !roster_.Namesake(join);
  if (!objection) {
    if (!join.has_statement()) {
      for (Member* const absent : admission().Displaced(join)) Remove(*absent, now);
    }
    objection = admission().FindConflict(join);
  }
  if (objection && !is_obstacle) {
    Refuse(applicant, *objection);
    return nullptr;
  }
  Member* member = roster_.ById(join.member_id());
  if (member == nullptr) member = &roster_.Add(applicant, now);
  assembly_.OnArrival(*member, now);
  if (join.has_obstacle()) {
    assembly_.SetAside(*member, static_cast<int>(join.obstacle().exit_status()),
                       Describe(join) + ": " + join.obstacle().reason());
  } else if (objection) {
    assembly_.SetAside(*member, kExitFailure, *objection);
  }
  return member;
}

void Reception::Refuse(const Applicant& applicant, const std::string& reason) {
  // Where all write to one log, a mistake that a thousand tasks share takes one line.
  if (!applicant.join.log_name().empty() || !assembly_.has_refused()) {
    log_.SayTo(applicant.connection, reason);
  }
  assembly_.OnRefused(reason);
  if (applicant.join.has_statement()) SendStop(effects_, applicant.connection, pb::Stop::FAILURE);
  SendFinish(effects_, applicant.connection, kExitFailure);
}

/// A launcher's task waits quietly for the world's status. Whoever started a member by hand would
/// take it for hung.
void Reception::TellUnseated(Member& member, TimePoint now) {
  assembly_.AnnounceSetAside();
  if (member.seated || member.leaving || !member.here() || IsClosed(founder_)) return;
  if (member.fit()) {
    return log_.SayTo(member.connection, "this node waits as a spare", pb::Notice::WARNING);
  }
  Dismiss(member, std::max<int>(member.join.obstacle().exit_status(), kExitFailure), now);
}

void Reception::OnAbsences(const PresenceWatch::Absences& absences, TimePoint now) {
  for (Member* const member : absences.gone) Remove(*member, now);
  if (attempt_) return;
  for (Member* const member : absences.silent) Remove(*member, now);
}

void Reception::DismissLeavers(TimePoint now) {
  for (auto next = roster_.members().begin(); next != roster_.members().end();) {
    Member& member = *next++;
    if (member.leaving && member.here() && !member.busy) Dismiss(member, 0, now);
  }
}

void Reception::DismissFailedChecks(TimePoint now) {
  for (auto next = roster_.members().begin(); next != roster_.members().end();) {
    Member& member = *next++;
    if (member.check == Check::kFailed) TellUnseated(member, now);
  }
}

void Reception::Dismiss(Member& member, int exit_status, TimePoint now) {
  SendFinish(effects_, member.connection, exit_status);
  roster_.Disconnect(member);
  member.unconfirmed.clear();
  Remove(member, now);
}

void Reception::Remove(Member& member, TimePoint now) {
  effects_.Disconnect(member.connection);
  // Otherwise it would be chosen to tell of its own loss.
  roster_.Set(member, &Member::presence, Presence::kGone);
  if (attempt_) {
    latecomers_.CrossOff(member.join);
    attempt_->OnGone(member, now);
    log_.SayAgainFor(member);
  }
  roster_.Remove(member);
}

}  // namespace sdrv::rendezvous
