#pragma once

#include <string>
#include <vector>

#include "client/plan/options.h"
#include "client/trainers/trainers.h"
#include "common/os/file.h"

namespace sdrv::client {

std::string WorldLogDirectory(const std::string& log_dir, const std::string& world_id);

/// Where one attempt's trainers write: their inherited stdio, a file each, or --tee's pipes.
///
/// A process of its own copies from the pipes, so that a reader who stops reading holds up the
/// trainers, as it would without sdrv, but not the supervisor's signals and heartbeats.
class Output {
 public:
  Output(const Options& options, const std::string& world_id, const std::vector<Trainer>& trainers);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  /// Waits a moment for what the trainers wrote last to be copied.
  ~Output();

  /// In the child that becomes the `index`-th trainer.
  void Attach(std::size_t index) const;
  /// Once all trainers have started.
  void CloseTrainerEnds() { ends_.clear(); }

 private:
  struct Ends {
    Fd out;
    Fd err;
  };

  std::vector<Ends> ends_;
  Fd copier_;  ///< Shut down to make it finish; hangs up when it has.
};

}  // namespace sdrv::client
