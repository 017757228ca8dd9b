#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace sdrv::client {

/// A command of the form `python FLAGS PROGRAM ARGUMENTS`.
struct PythonCommand {
  /// Throws an Error with the reason if `words` are none that --preload can start early.
  static PythonCommand Parse(const std::vector<std::string>& words);

  std::string program;  ///< A script, the module of -m, or empty for -c.
  std::size_t first_argument = 0;
};

}  // namespace sdrv::client
