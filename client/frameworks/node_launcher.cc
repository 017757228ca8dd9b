#include "client/frameworks/node_launcher.h"

#include <algorithm>
#include <array>
#include <span>

#include "common/base/error.h"
#include "common/base/protocol_limits.h"
#include "common/base/text.h"

namespace sdrv::client {

const NodeLauncher& Torchrun();
const NodeLauncher& AccelerateLaunch();

namespace {

/// Programs that run the rest of their command line. Left unrecognized behind one of these, a
/// launcher would train alone on every node.
constexpr std::array kWrappers{"env",   "nice",  "numactl",    "stdbuf",    "taskset",
                               "time",  "nsys",  "uv",         "poetry",    "pixi",
                               "conda", "mamba", "micromamba", "apptainer", "singularity"};

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool IsPython(std::string_view word) {
  const std::string_view name = BaseName(word);
  return name.starts_with("python") && name.find_first_not_of("0123456789.t", 6) == name.npos;
}

/// Skips "python [-u...] [-m]".
std::size_t SkipInterpreter(const std::vector<std::string>& command, std::size_t at) {
  if (!IsPython(command[at])) return at;
  ++at;
  while (at < command.size() && command[at].starts_with('-') && command[at] != "-c") {
    at += command[at] == "-W" || command[at] == "-X" ? 2 : 1;
  }
  return at;
}

/// The launcher, and where its flags begin.
using Recognized = std::pair<const NodeLauncher*, std::size_t>;

Recognized RecognizeAt(const std::vector<std::string>& command, std::size_t start) {
  for (const NodeLauncher* launcher : {&Torchrun(), &AccelerateLaunch()}) {
    for (const std::string_view spelling : launcher->spellings) {
      const auto words = Split(spelling, " ");
      const std::size_t end = start + words.size();
      if (end <= command.size() &&
          std::ranges::equal(std::span(command).subspan(start, words.size()), words, {},
                             BaseName)) {
        return {launcher, end};
      }
    }
  }
  return {nullptr, 0};
}

Recognized Recognize(const std::vector<std::string>& command) {
  for (std::size_t at = 0; at < command.size(); ++at) {
    if (at > 0 && (command[at - 1] == "-n" || command[at - 1] == "--name")) continue;  // conda's.
    const Recognized found = RecognizeAt(command, SkipInterpreter(command, at));
    // What follows a script are its own arguments.
    const bool runs_a_script = IsPython(command[at]) || command[at].ends_with(".py");
    const bool wrapped = std::ranges::count(kWrappers, BaseName(command[0])) > 0;
    if (found.first != nullptr || runs_a_script || !wrapped) return found;
  }
  return {nullptr, 0};
}

}  // namespace

NodeRange ParseNodeRange(std::string_view text) {
  const std::size_t colon = text.find_first_of(":-", 1);
  const std::uint32_t min = ParseCount(text.substr(0, colon), 1, kMaxWorldSize);
  return {min, colon == std::string_view::npos
                   ? min
                   : ParseCount(text.substr(colon + 1), min, kMaxWorldSize)};
}

LauncherFlags::LauncherFlags(const std::vector<std::string>& command, std::size_t first,
                             std::string_view switches) {
  const auto without_value = Split(switches, " ");
  for (std::size_t at = first;
       at < command.size() && command[at].starts_with('-') && command[at] != "--"; ++at) {
    const std::string& word = command[at];
    const std::size_t equals = word.find('=');
    std::string name = word.substr(0, equals);
    name.erase(0, name.find_first_not_of('-'));
    std::ranges::replace(name, '-', '_');
    std::string& value = given_[name];
    if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (std::ranges::count(without_value, name) == 0 && at + 1 < command.size() &&
               !command[at + 1].starts_with("--")) {
      value = command[++at];
    }
  }
}

std::optional<std::string> LauncherFlags::Given(const std::string& name) const {
  const auto found = given_.find(name);
  return found == given_.end() ? std::nullopt : std::optional(found->second);
}

void LauncherFlags::Default(const std::string& name, const std::string& value) {
  if (Given(name)) return;
  added_.push_back("--" + name);
  if (!value.empty()) added_.push_back(value);
}

void LauncherFlags::Require(const std::string& name, std::uint32_t value) {
  if (const auto given = Given(name); given && ToNumber<std::uint32_t>(*given) != value) {
    FailUsage("--{} {} contradicts the world, in which it is {}; leave it out", name, *given,
              value);
  }
  Default(name, std::to_string(value));
}

const NodeLauncher* FindNodeLauncher(const std::vector<std::string>& command) {
  return Recognize(command).first;
}

std::vector<std::string> CompleteNodeLauncher(std::vector<std::string> command,
                                              const NodePlace& place,
                                              const Environment& environment) {
  const auto recognized = Recognize(command);
  const NodeLauncher* const launcher = recognized.first;
  if (launcher == nullptr) return command;
  LauncherFlags flags(command, recognized.second, launcher->switches);
  Naming(launcher->name, [&] { launcher->complete(flags, place, environment); });
  command.insert(command.begin() + static_cast<std::ptrdiff_t>(recognized.second),
                 flags.added().begin(), flags.added().end());
  return command;
}

}  // namespace sdrv::client
