#include "client/ctl/options.h"
#include "common/base/error.h"
#include "common/cli/guarded_main.h"

namespace {

int Main(int argc, char** argv) {
  const auto options = sdrv::ctl::ParseOptions({argv + 1, argv + argc});
  return options ? options->action(*options) : 0;
}

}  // namespace

int main(int argc, char** argv) { return sdrv::GuardedMain(Main, argc, argv); }
