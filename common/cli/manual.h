#pragma once

#include <string>
#include <vector>

namespace sdrv {

/// What a program, or one of its commands, says about itself. CommandLine adds each flag as it is
/// declared, so neither --help nor the man page can drift from what is parsed.
struct Manual {
  struct Entry {
    std::string term;
    std::string text;
  };
  struct Section {
    std::string title;
    std::vector<Entry> entries;
  };

  std::string name;      ///< "sdrv-ctl store get"
  std::string synopsis;  ///< What follows the name.
  std::string summary;
  std::string description;
  std::vector<Entry> examples;    ///< A command, and what it is for.
  std::vector<Section> appendix;  ///< For the man page alone.
  std::vector<Section> sections;
  std::vector<Manual> commands;
};

/// The shell completion reads this text: an entry is indented by two spaces, and two more or a new
/// line end its term.
std::string RenderHelp(const Manual& manual);

/// In roff, for man(1).
std::string RenderManPage(const Manual& manual, std::string_view version);

}  // namespace sdrv
