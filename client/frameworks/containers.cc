#include "client/frameworks/containers.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/text.h"

namespace sdrv::client {
namespace {

constexpr std::string_view kApptainer = "APPTAINERENV_";
constexpr std::string_view kSingularity = "SINGULARITYENV_";

std::string Prefixed(std::string_view prefix, std::string_view name) {
  return std::string(prefix).append(name);
}

}  // namespace

void ExportToApptainer(const Environment& exported, Environment& environment) {
  for (const auto& [name, value] : exported.variables()) {
    // A copy beats the image's value and a script's, and both often set the threads.
    if (name == "OMP_NUM_THREADS") continue;
    const auto copies = {Prefixed(kApptainer, name), Prefixed(kSingularity, name)};
    if (std::ranges::any_of(copies, [&](const auto& copy) { return environment.Has(copy); })) {
      continue;
    }
    for (const std::string& copy : copies) environment.Set(copy, value);
  }
}

std::vector<std::string> ApptainerCopies(const Environment& environment) {
  std::vector<std::string> names;
  for (const auto& [name, value] : environment.variables()) {
    if (name.starts_with(kApptainer) || name.starts_with(kSingularity)) names.push_back(name);
  }
  return names;
}

void ForgetApptainerCopies(Environment& environment) {
  if (!environment.Has(Prefixed(kApptainer, "SDRV_LOCAL_RANK"))) return;
  // Ours come in equal pairs.
  const Environment inherited = environment;
  for (const auto& [name, value] : inherited.variables()) {
    if (!name.starts_with(kApptainer)) continue;
    const std::string twin = Prefixed(kSingularity, name.substr(kApptainer.size()));
    if (inherited.Get(twin) != value || inherited.Get(name.substr(kApptainer.size())).empty()) {
      continue;
    }
    environment.Unset(name);
    environment.Unset(twin);
  }
}

std::string EnvFileText(const Environment& exported) {
  std::string text;
  for (const auto& [name, value] : exported.variables()) {
    // Docker takes quotes for part of the value, so only what a shell would misread gets them.
    const std::string line = Printable(value);
    const bool is_plain = line.find_first_of(" \"#$&'();<>\\`|~") == std::string::npos;
    text += fmt::format("{}={}\n", name, is_plain ? line : ShellQuote(line));
  }
  return text;
}

}  // namespace sdrv::client
