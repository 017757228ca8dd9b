#pragma once

namespace sdrv {

/// Runs a program's body, turning an exception into one line and an exit status.
int GuardedMain(int (*body)(int, char**), int argc, char** argv) noexcept;

}  // namespace sdrv
