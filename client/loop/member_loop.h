#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/connect/connector.h"
#include "client/member/member.h"
#include "client/plan/trainer_setup.h"
#include "client/trainers/trainers.h"

namespace sdrv::client {

/// The client's loop: it gives a Member its sockets, processes and time.
class MemberLoop : private MemberEffects {
 public:
  MemberLoop(const Options& options, const Plan& plan, const Environment& environment,
             TrainerSetup& setup, Trainers& trainers);

  /// Returns the exit status. Without a supervisor the process that calls this becomes the trainer,
  /// and it is the watcher that returns.
  int Run();

 private:
  void Converse();
  void Seek(TimePoint now);
  void OnLinkReady();
  void OutliveServer() const;

  void Send(const pb::ClientMessage& message) override;
  void HangUp() override { link_.reset(); }
  void Print(const pb::Notice& notice) override;
  pb::Ports Reserve(std::uint32_t count) override;
  std::vector<std::uint32_t> Start(const pb::Assignment& assignment) override;
  void Signal(int signal) override { trainers_.Signal(signal); }

  const Options& options_;
  const Plan& plan_;
  const Environment& environment_;
  TrainerSetup& setup_;
  Trainers& trainers_;
  TokenSource token_;
  Member member_;
  std::optional<Connector> connector_;
  std::unique_ptr<Link> link_;
  std::optional<SpawnedServer> spawned_;
  std::vector<Fd> reserved_ports_;
  bool started_ = false;
};

}  // namespace sdrv::client
