#pragma once

#include <string>
#include <string_view>

namespace sdrv::client {

/// Cuts one stream into pieces that can be mixed with other streams', each with a prefix.
/// A piece ends in a newline, or in the carriage return with which a progress bar redraws itself.
class LinePrefixer {
 public:
  explicit LinePrefixer(std::string prefix) : prefix_(std::move(prefix)) {}

  /// Returns the pieces that `bytes` completes.
  std::string Feed(std::string_view bytes);
  /// Returns what is left as a line.
  std::string Finish();
  /// Returns the unfinished text, if it is a progress bar's, to be drawn now and again later.
  std::string Peek();

 private:
  std::string prefix_;
  std::string line_;
  bool redrawing_ = false;  ///< The last piece ended in a carriage return.
  bool peeked_ = false;
};

}  // namespace sdrv::client
