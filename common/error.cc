#include "common/error.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "common/log.h"
#include "common/process.h"

namespace sdrv {

void FailErrno(std::string_view what) { Fail("{}: {}", what, ErrnoText(errno)); }

std::string ErrnoText(int error) { return std::generic_category().message(error); }

int GuardedMain(int (*body)(int, char**), int argc, char** argv) noexcept {
  try {
    OccupyClosedStdio();
    return body(argc, argv);
  } catch (const Error& error) {
    Log(Level::kError, error.what());
    return error.exit_status();
  } catch (const std::exception& error) {
    Log(Level::kError, error.what());
    return kExitFailure;
  }
}

void InvariantBroken(const char* condition, const char* file, int line) {
  fmt::print(stderr, "sdrv: internal error at {}:{}: {}\n", file, line, condition);
  std::abort();
}

}  // namespace sdrv
