#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "common/clock.h"
#include "common/file.h"

namespace sdrv {

/// Runs a call that may hang (DNS, NFS) in a child process. Unlike a thread, that can be
/// abandoned, and it leaves no locks or name-service libraries in a process that goes on to fork.
class Errand {
 public:
  explicit Errand(const std::function<std::string()>& work);
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  ~Errand();

  /// Readable once Await would not block.
  int fd() const { return result_.get(); }

  /// What `work` returned, or nothing if it is still busy. Throws the Error that `work` threw.
  std::optional<std::string> Await(Duration patience);

 private:
  Fd result_;
  pid_t child_;
};

}  // namespace sdrv
