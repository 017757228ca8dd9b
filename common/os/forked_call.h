#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "common/base/clock.h"
#include "common/os/file.h"

namespace sdrv {

/// Runs a call that may hang (DNS, NFS) in a child process. Unlike a thread, that can be
/// abandoned, and it leaves no locks or name-service libraries in a process that goes on to fork.
class ForkedCall {
 public:
  explicit ForkedCall(const std::function<std::string()>& work);
  ForkedCall(const ForkedCall&) = delete;
  ForkedCall& operator=(const ForkedCall&) = delete;
  ~ForkedCall();

  /// Readable once Await would not block.
  int fd() const { return result_.get(); }

  /// What `work` returned, or nothing if it is still busy. Throws the Error that `work` threw.
  std::optional<std::string> Await(Duration patience);

 private:
  Fd result_;
  pid_t child_;
};

}  // namespace sdrv
