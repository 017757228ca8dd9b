#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/environment.h"

// How a rank's variables get into a container that cleans its environment.
namespace sdrv::client {

/// The words of `command`, a line each, with the text of any shell script among them.
std::string TextOfCommand(const std::vector<std::string>& command);

/// Adds the copies of `exported` that Apptainer and Singularity pass through --cleanenv. A copy
/// silently beats the variable itself, so none is made of one that `command_text` changes.
void ExportToApptainer(const Environment& exported, std::string_view command_text,
                       Environment& environment);

/// The variables that have such a copy in a trainer's environment.
std::vector<std::string> CopiedForApptainer(const Environment& environment);

/// Removes the copies that the client of an outer world has made.
void ForgetApptainerCopies(Environment& environment);

/// A "NAME=value" a line, which suits both a shell and any runtime's --env-file.
std::string EnvFileText(const Environment& exported);

}  // namespace sdrv::client
