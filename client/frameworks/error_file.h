#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "common/base/environment.h"
#include "proto/member.pb.h"

// TORCHELASTIC_ERROR_FILE, to which PyTorch's @record writes an uncaught exception.
namespace sdrv::client {

/// Nobody can guess it, and nothing is there until a trainer fails.
std::string NewErrorFilePath(const Environment& environment);

/// Fills in `ended`'s error and traceback from the file's text.
void ParseErrorFile(std::string_view content, pb::RankEnded& ended);

/// How a trainer ended, with what its error file says. The file is removed.
pb::RankEnded DescribeEnd(std::uint32_t rank, pid_t pid, std::optional<int> wait_status,
                          const std::string& error_file);

}  // namespace sdrv::client
