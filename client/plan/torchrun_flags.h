#pragma once

#include <string>
#include <string_view>

namespace sdrv::client {

/// What to write in place of `word`, if that is one of torchrun's flags. Else empty.
std::string AdviceOnTorchrunFlag(std::string_view word);

}  // namespace sdrv::client
