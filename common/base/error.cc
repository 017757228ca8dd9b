#include "common/base/error.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace sdrv {

void FailErrno(std::string_view what) { Fail("{}: {}", what, ErrnoText(errno)); }

std::string ErrnoText(int error) { return std::generic_category().message(error); }

void InvariantBroken(const char* condition, const char* file, int line) {
  fmt::print(stderr, "sdrv: internal error at {}:{}: {}\n", file, line, condition);
  std::abort();
}

}  // namespace sdrv
