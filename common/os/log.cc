#include "common/os/log.h"

#include <spdlog/async.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <vector>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/file.h"

namespace sdrv {
namespace {

constexpr std::size_t kDaemonQueueLines = 512;
constexpr const char* kPlainPattern = "sdrv: %v";
constexpr const char* kDatedPattern = "%Y-%m-%d %H:%M:%S.%e sdrv[%P] %l: %v";

struct LogState {
  Level level = Level::kWarning;
  std::shared_ptr<spdlog::logger> logger;
  std::shared_ptr<spdlog::details::thread_pool> thread;
  bool showing_progress = false;
};

LogState& State() {
  static LogState state;
  return state;
}

spdlog::sink_ptr OpenFileSink(const std::string& path) {
  try {
    auto sink = std::make_shared<spdlog::sinks::basic_file_sink_mt>(path);
    sink->set_pattern(kDatedPattern);
    return sink;
  } catch (const spdlog::spdlog_ex& error) {
    FailUsage("--log-file: {}", error.what());
  }
}

}  // namespace

void ConfigureLog(const LogOptions& options) {
  std::vector<spdlog::sink_ptr> sinks{std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  sinks.front()->set_pattern(options.daemon ? kDatedPattern : kPlainPattern);
  if (!options.file.empty()) sinks.push_back(OpenFileSink(options.file));

  LogState& state = State();
  state.level = options.level.value_or(Level::kWarning);
  if (options.daemon) {
    state.thread = std::make_shared<spdlog::details::thread_pool>(kDaemonQueueLines, 1);
    state.logger =
        std::make_shared<spdlog::async_logger>("sdrv", sinks.begin(), sinks.end(), state.thread,
                                               spdlog::async_overflow_policy::overrun_oldest);
  } else {
    state.logger = std::make_shared<spdlog::logger>("sdrv", sinks.begin(), sinks.end());
  }
  state.logger->set_level(spdlog::level::debug);
  state.logger->flush_on(spdlog::level::debug);
}

Level ParseLevel(std::string_view text) {
  return static_cast<Level>(ParseChoice(text, {"debug", "info", "warning", "error"}));
}

bool LogEnabled(Level level) { return level >= State().level; }

void Log(Level level, std::string_view text) {
  static constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info,
                                      spdlog::level::warn, spdlog::level::err};
  if (!LogEnabled(level)) return;
  if (!State().logger) ConfigureLog({});
  ShowProgress("");
  State().logger->log(kLevels.at(static_cast<std::size_t>(level)), Printable(text));
}

void ShowProgress(std::string_view text) {
  if (text.empty() && !State().showing_progress) return;
  State().showing_progress = !text.empty();
  std::string line = text.empty() ? "" : "sdrv: " + Printable(text);
  // A line that wraps cannot be rewritten.
  if (winsize size{}; ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 8) {
    const std::size_t room = size.ws_col - 1U;
    // The world's id goes first. A cut inside a number would name the wrong rank.
    const std::size_t after_id = line.find(": ", line.find(' '));
    if (line.size() > room && after_id != std::string::npos) line.erase(0, after_id + 2);
    if (line.size() > room) {
      line = Abridged(line.substr(0, line.find_last_of(", ", room - 4) + 1) + "...", room);
    }
  }
  WriteAll(STDERR_FILENO, "\r" + line + "\x1b[K");
}

void FinishLog() { State() = {}; }

}  // namespace sdrv
