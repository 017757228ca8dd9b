#pragma once

#include <string>

#include "common/base/environment.h"
#include "proto/member.pb.h"

// TORCHELASTIC_ERROR_FILE, to which PyTorch's @record writes an uncaught exception.
namespace sdrv::client {

/// Nobody can guess it, and nothing is there until a trainer fails. The first call may wait a
/// moment for TMPDIR.
std::string NewErrorFilePath(const Environment& environment);
/// Whether such a path is on another file system than this host's disk or memory.
bool ErrorFileMayHang(const std::string& path);

/// Fills in `ended`'s error and traceback from the file's text.
void ParseErrorFile(std::string_view content, pb::RankEnded& ended);

/// Removes the file, and returns its error, traceback and age, if it was there.
pb::RankEnded TakeErrorFile(const std::string& path);

}  // namespace sdrv::client
