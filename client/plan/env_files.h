#pragma once

#include <string>
#include <vector>

#include "common/base/environment.h"

namespace sdrv::client {

/// The files behind {sdrv.ENV_FILE}, which last as long as their attempt. They are in TMPDIR, or in
/// /tmp or /dev/shm where that is missing, full or hanging.
class EnvFiles {
 public:
  explicit EnvFiles(const Environment& environment);
  EnvFiles(const EnvFiles&) = delete;
  EnvFiles& operator=(const EnvFiles&) = delete;
  ~EnvFiles() { RemoveAll(); }

  /// Returns the path of a new file. Throws if no folder takes it.
  std::string Write(const std::string& text);
  void RemoveAll();

 private:
  std::vector<std::string> folders_;  ///< Those that have not failed yet, best first.
  std::vector<std::string> paths_;
};

}  // namespace sdrv::client
