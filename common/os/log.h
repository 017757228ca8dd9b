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
  /// A daemon dates its lines and writes them from a thread, dropping some rather than stall.
  bool daemon = false;
};

/// Until this is called, warnings and errors go to stderr.
void ConfigureLog(const LogOptions& options);
Level ParseLevel(std::string_view text);
bool LogEnabled(Level level);

/// Writes one line. Control characters are escaped, so `text` may hold a peer's words.
void Log(Level level, std::string_view text);

/// Rewrites the unfinished last line of a terminal. Empty text erases it, as does Log.
void ShowProgress(std::string_view text);

/// Writes out what a daemon's thread still holds, and ends the thread.
void FinishLog();

template <typename... Args>
void Logf(Level level, fmt::format_string<Args...> format, Args&&... args) {
  if (LogEnabled(level)) Log(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace sdrv
