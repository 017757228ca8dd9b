#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace sdrv {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitNoServer = 3;
inline constexpr int kExitStalled = 124;  ///< As of timeout(1).
inline constexpr int kExitCannotExecute = 126;
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;

/// A problem that the user can fix, with the status that the program exits with.
/// A peer's mistakes are values instead: they must never unwind a server.
class Error : public std::runtime_error {
 public:
  Error(int exit_status, const std::string& message)
      : std::runtime_error(message), exit_status_(exit_status) {}
  int exit_status() const { return exit_status_; }

 private:
  int exit_status_;
};

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kExitFailure, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void FailUsage(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kExitUsage, fmt::format(format, std::forward<Args>(args)...));
}

/// Returns `parse()`. If that fails, it is a usage error in `source`, a flag or a variable.
template <typename Parse>
auto Naming(std::string_view source, const Parse& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    FailUsage("{}: {}", source, error.what());
  }
}

/// Fails with "`what`: <the text of errno>".
[[noreturn]] void FailErrno(std::string_view what);

std::string ErrnoText(int error);

[[noreturn]] void InvariantBroken(const char* condition, const char* file, int line);

}  // namespace sdrv

/// Aborts if one of our own invariants is broken, in release builds too.
#define SDRV_CHECK(condition) \
  ((condition) ? void() : ::sdrv::InvariantBroken(#condition, __FILE__, __LINE__))
