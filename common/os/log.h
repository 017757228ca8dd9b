#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace sdrv {

enum class Level : std::uint8_t { kDebug, kInfo, kWarning, kError };

struct LogOptions {
  std::optional<Level> level;  ///< By default, warnings.
  std::string file;            ///< Receives the lines too, with times and levels.
};

/// From now on no line blocks its caller, since each goes through a Spool. Until then, warnings and
/// errors are written straight to stderr.
void ConfigureLog(const LogOptions& options);
/// Waits a moment for the log file to open. A mistake in its path is a usage Error; other trouble,
/// now or later, costs one warning.
void CheckLogFile();
/// Dates the lines on stderr too. Call it before the first thread starts.
void LogAsDaemon();
/// For a daemon whose stderr nobody watches.
void LogOnlyErrorsToStderr();
/// After a fork only one process may use the spools. The other calls this, and from then on its
/// lines go straight to its own stderr.
void GiveUpSharedLog();

Level ParseLevel(std::string_view text);
bool LogEnabled(Level level);

/// Writes one line. Control characters are escaped, so `text` may hold a peer's words.
void Log(Level level, std::string_view text);

/// Rewrites the unfinished last line of a terminal. Empty text erases it, as does Log.
void ShowProgress(std::string_view text);

/// Before another program writes to our stderr: gives our own lines a moment to come out.
void FlushLog();
/// Before the exit: waits for the last lines to come out.
void FinishLog();

template <typename... Args>
void Logf(Level level, fmt::format_string<Args...> format, Args&&... args) {
  if (LogEnabled(level)) Log(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace sdrv
