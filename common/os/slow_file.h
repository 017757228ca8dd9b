#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"

// Files that a program cannot start without, on a file system that may be slow or may hang.
// These calls block, so they are for the time before a loop runs.
namespace sdrv {

/// A file that has not answered for this long is named in the log.
inline constexpr Duration kSlowFile = 2s;

/// How long the calls below wait before they fail. The default is ten minutes.
void SetFileTimeout(Duration timeout);

/// Says which file comes next.
using NameFile = std::function<void(std::string_view)>;

/// Returns what `work` returns in a child process. While that takes long, the log names the file.
std::string AwaitFiles(const std::function<std::string(const NameFile&)>& work);

/// ReadFile in that way. `what` is the file's name in the log.
std::optional<std::string> AwaitContent(const std::string& what, const std::string& path,
                                        std::size_t limit);

}  // namespace sdrv
