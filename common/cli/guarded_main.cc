#include "common/cli/guarded_main.h"

#include "common/base/error.h"
#include "common/os/log.h"
#include "common/os/process.h"

namespace sdrv {

int GuardedMain(int (*body)(int, char**), int argc, char** argv) noexcept {
  int status = kExitFailure;
  try {
    OccupyClosedStdio();
    status = body(argc, argv);
  } catch (const Error& error) {
    Log(Level::kError, error.what());
    status = error.exit_status();
  } catch (const std::exception& error) {
    Log(Level::kError, error.what());
  }
  FinishLog();
  return status;
}

}  // namespace sdrv
