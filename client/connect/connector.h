#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "client/connect/search.h"
#include "client/connect/spawn.h"
#include "client/plan/plan.h"
#include "common/os/forked_call.h"
#include "common/os/poll_set.h"
#include "common/wire/link.h"

namespace sdrv::client {

/// Finds the world's server, or starts it: it does what a Search says, with real sockets.
class Connector {
 public:
  /// A server that it starts is stored in `spawned`.
  Connector(const Options& options, const Plan& plan, const Environment& environment,
            TokenSource& token, std::optional<SpawnedServer>& spawned);

  /// Does what is due, and returns the link once there is one.
  /// Throws if the server that is meant for us will not have us.
  std::unique_ptr<Link> Step(TimePoint now);
  void AddTo(PollSet& poll_set);

  /// What has been tried, what answered, and what to do about it.
  std::string Report() const;

 private:
  void AddAddresses(const std::vector<IpAddress>& addresses, TimePoint now);
  void OnResolved();
  void OnRejected(std::size_t target, const Rejection& rejection, TimePoint now);
  void ConsiderSpawning(TimePoint now);
  bool HostIsOutside() const;
  bool EndpointIsInherited() const;

  const Options& options_;
  const Plan& plan_;
  const Environment& environment_;
  TokenSource& token_;
  std::optional<SpawnedServer>& spawned_;

  TimePoint began_ = Clock::now();
  Search search_;
  std::map<std::size_t, std::unique_ptr<Link>> probes_;
  bool has_address_ = false;  ///< Of the server's host, other than a guess.
  bool host_is_here_ = false;
  int spawns_ = 0;

  std::optional<ForkedCall> resolver_;
  TimePoint next_lookup_ = kNever;
  std::string lookup_problem_;
  Reminder reminder_;
};

/// Whether this task is the one, or one of few, to report what the server cannot.
bool SpeaksWithoutServer(const Plan& plan);

/// An error that another task reports for the whole world; this one only exits.
struct ReportedElsewhere : std::exception {};

}  // namespace sdrv::client
