#pragma once

#include <string>
#include <vector>

#include "common/base/environment.h"

// How a rank's variables get into a container that cleans its environment.
namespace sdrv::client {

/// Adds the copies of `exported` that Apptainer and Singularity pass through --cleanenv.
void ExportToApptainer(const Environment& exported, Environment& environment);

/// The names of those copies in a trainer's environment.
std::vector<std::string> ApptainerCopies(const Environment& environment);

/// Removes the copies that the client of an outer world has made.
void ForgetApptainerCopies(Environment& environment);

/// A "NAME=value" a line, which suits both a shell and any runtime's --env-file.
std::string EnvFileText(const Environment& exported);

}  // namespace sdrv::client
