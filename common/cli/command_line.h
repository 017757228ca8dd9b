#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/environment.h"
#include "common/cli/manual.h"
#include "common/os/log.h"
#include "common/state/token.h"

namespace CLI {
class App;
}

namespace sdrv {

/// sdrv's conventions on top of CLI11, which is slow to compile and so stays in one file: a flag
/// can come from a variable (--world-size from SDRV_WORLD_SIZE), and an error is one line that
/// names where the bad value came from.
class CommandLine {
 public:
  /// Takes a value, and throws an Error if it is bad.
  using Setter = std::function<void(std::string_view)>;
  enum Traits : unsigned {
    kPlain = 0,
    kRepeatable = 1U << 0U,  ///< May be given several times, or once with commas.
    kNoVariable = 1U << 1U,
    kHidden = 1U << 2U,
    kEachWord = 1U << 3U,  ///< The setter gets every value, as it is.
  };

  explicit CommandLine(Manual manual);
  ~CommandLine();

  /// The heading in --help of the flags that follow.
  void Section(std::string title) { section_ = std::move(title); }

  void Option(const std::string& name, const std::string& value_name, const std::string& help,
              Setter set, unsigned traits = kPlain);
  void Option(const std::string& name, const std::string& value_name, const std::string& help,
              std::string& target, unsigned traits = kPlain);
  void Flag(const std::string& names, const std::string& help, bool& target,
            unsigned traits = kPlain);
  void Argument(const std::string& name, const std::string& help, Setter set, bool required,
                bool repeated = false);

  /// Everything after "--", or from the first word that is no flag, goes to `command` untouched.
  void TrailingCommand(std::vector<std::string>& command) { command_ = &command; }

  /// `chosen` is called if the user names it. The parent's flags may follow its name.
  CommandLine& Subcommand(const std::string& name, const std::string& summary,
                          std::function<void()> chosen);

  /// `advise` gets a word that is not expected, and may return what to write in its place.
  void AdviseOnUnknown(std::function<std::string(std::string_view)> advise) {
    advise_ = std::move(advise);
  }

  void TokenFlags(TokenOptions& options);
  void LogFlags(LogOptions& options);

  /// Calls the setters. False if --help, --version or --man-page has been answered instead.
  bool Parse(std::vector<std::string> arguments, const Environment& environment);

  /// Whether the flag itself was there, and not just its variable.
  bool Given(const std::string& name) const;

 private:
  struct Binding;
  CommandLine(CLI::App& app, Manual manual, std::function<void()> chosen);
  void Document(const std::string& section, std::string term, const std::string& text);
  /// With its commands.
  Manual WholeManual() const;
  /// Of the command that the user named, with the flags that it inherits.
  Manual ChosenManual() const;
  void Apply(const Environment& environment) const;

  std::unique_ptr<CLI::App> root_;
  CLI::App* app_;
  Manual manual_;
  std::function<void()> chosen_;
  std::function<std::string(std::string_view)> advise_;
  std::string section_ = "Flags";
  std::list<Binding> bindings_;
  std::vector<std::unique_ptr<CommandLine>> subcommands_;
  std::vector<std::string>* command_ = nullptr;
};

}  // namespace sdrv
