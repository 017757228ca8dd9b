#include "client/trainers/output.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "common/base/crypto.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/address.h"
#include "common/os/forked_call.h"
#include "common/os/process.h"

namespace sdrv::client {
namespace {

constexpr Duration kPatienceWithLogDirectory = 1s;
constexpr int kMaxCopiersLost = 10;

std::string WorldLogDirectory(const std::string& log_dir, const std::string& world_id) {
  // The name alone would not tell such ids apart.
  const bool is_mangled =
      world_id.size() > kMaxFileNamePartBytes ||
      std::ranges::any_of(world_id, [](char c) { return static_cast<unsigned char>(c) > 0x7f; });
  return fmt::format("{}/{}{:.13}", log_dir, FileNamePart(world_id),
                     is_mangled ? "-" + Fingerprint({world_id}) : "");
}

}  // namespace

void CheckLogDirectory(const std::string& log_dir, const std::string& world_id) {
  const std::string folder = WorldLogDirectory(log_dir, world_id);
  const auto call = ForkedCall::Try([&] {
    const bool usable = TryMakeDirectories(folder, 0777) && access(folder.c_str(), W_OK) == 0;
    if (!usable && IsMistakeInPath(errno)) {
      FailUsage("--log-dir: cannot create {}: {}", folder, ErrnoText(errno));
    }
    return "";
  });
  if (call) call->Await(kPatienceWithLogDirectory);
}

void Output::Open(const std::vector<Trainer>& trainers) {
  if (!options_.tee && options_.log_dir.empty()) return;
  try {
    OpenPipes(trainers);
    StartCopier();
  } catch (const Error& error) {
    ends_.clear();
    streams_.clear();
    WarnOnce(fmt::format("{}: {}; the trainers write straight to stdout and stderr",
                         options_.tee ? "--tee" : "--log-dir", error.what()));
  }
}

void Output::OpenPipes(const std::vector<Trainer>& trainers) {
  log_files_.clear();
  copiers_lost_ = 0;
  for (const Trainer& trainer : trainers) {
    const auto open_end = [&](int target) {
      Pipe pipe = Pipe::Open();
      streams_.push_back({std::move(pipe.read_end), log_files_.size(), target,
                          LinePrefixer(fmt::format("[{}] ", trainer.rank))});
      return std::move(pipe.write_end);
    };
    ends_.push_back(options_.tee ? Ends{open_end(STDOUT_FILENO), open_end(STDERR_FILENO)}
                                 : Ends{open_end(Stream::kNoTarget)});
    if (options_.log_dir.empty()) continue;
    log_files_.push_back(fmt::format("{}/attempt-{}/rank-{}.log",
                                     WorldLogDirectory(options_.log_dir, world_id_),
                                     trainer.attempt, trainer.rank));
  }
}

void Output::StartCopier() {
  auto [ours, theirs] = OpenPacketSockets();
  if (Fork() == 0) CopyStreams(std::move(streams_), log_files_, std::move(theirs));
  copiers_.push_back(std::move(ours));
}

void Output::OnCopierEnded() {
  if (streams_.empty()) return;
  try {
    if (++copiers_lost_ > kMaxCopiersLost) Fail("it keeps ending");
    StartCopier();
    WarnOnce("sdrv-tee was killed and has been started again; some output may be lost");
  } catch (const Error& error) {
    streams_.clear();  // Or the trainers would hang at their next line.
    WarnOnce(fmt::format("sdrv-tee: {}, so the trainers cannot write their output", error.what()));
  }
}

void Output::Attach(std::size_t index) const {
  if (ends_.empty()) return;
  const Ends& ends = ends_[index];
  dup2(ends.out.get(), STDOUT_FILENO);
  dup2((ends.err ? ends.err : ends.out).get(), STDERR_FILENO);
}

void Output::Finish() {
  streams_.clear();
  for (const Fd& copier : copiers_) shutdown(copier.get(), SHUT_WR);
}

void Output::AddTo(PollSet& poll_set) {
  for (auto copier = copiers_.begin(); copier != copiers_.end(); ++copier) {
    poll_set.Watch(copier->get(), POLLIN, [this, copier] {
      std::array<char, 1024> warning;
      const ssize_t count = recv(copier->get(), warning.data(), warning.size(), MSG_DONTWAIT);
      if (count > 1) return WarnOnce({warning.data(), static_cast<std::size_t>(count)});
      const bool is_current = std::next(copier) == copiers_.end();
      if (count == 1) {
        std::erase_if(streams_,
                      [&](const Stream& s) { return is_current && s.target == warning[0]; });
        return;
      }
      copiers_.erase(copier);
      if (is_current) OnCopierEnded();
    });
  }
}

void Output::WarnOnce(const std::string& text) {
  if (!warnings_.insert(text).second) return;
  Logf(Level::kWarning, "world {}: on {}, {}", world_id_, OwnHostName(), text);
}

}  // namespace sdrv::client
