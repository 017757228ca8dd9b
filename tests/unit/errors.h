#pragma once

#include <gmock/gmock.h>

#include <string>

#include "common/base/error.h"

namespace sdrv {

/// The message of the Error that `call` throws, which must carry `exit_status`.
template <typename Call>
std::string ErrorOf(const Call& call, int exit_status = kExitUsage) {
  try {
    call();
  } catch (const Error& error) {
    EXPECT_EQ(error.exit_status(), exit_status) << error.what();
    return error.what();
  }
  return "(no error)";
}

}  // namespace sdrv
