#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/environment.h"

// Commands that start a node's ranks themselves, and need to be told of the other nodes.
namespace sdrv::client {

struct NodeRange {
  std::uint32_t min = 0;
  std::uint32_t max = 0;
};
/// "N" or "MIN:MAX", as torchrun's --nnodes is written.
NodeRange ParseNodeRange(std::string_view text);

struct NodePlace {
  std::uint32_t node_rank = 0;
  std::uint32_t node_count = 1;
  std::string master_addr;
  std::uint32_t master_port = 0;
  std::uint32_t gpus = 0;
};

/// A launcher's own flags, which end where its script begins. Names are spelled with underscores.
class LauncherFlags {
 public:
  /// `switches` lists the flags that take no value.
  LauncherFlags(const std::vector<std::string>& command, std::size_t first,
                std::string_view switches);

  std::optional<std::string> Given(const std::string& name) const;
  /// Adds the flag unless the user gave it.
  void Default(const std::string& name, const std::string& value = "");
  /// The same, but throws if the user gave another value.
  void Require(const std::string& name, std::uint32_t value);

  const std::vector<std::string>& added() const { return added_; }

 private:
  std::map<std::string, std::string> given_;
  std::vector<std::string> added_;
};

struct NodeLauncher {
  std::string_view name;
  /// The ways to start it, each as words after an optional "python -m".
  std::vector<std::string_view> spellings;
  std::string_view switches;
  void (*complete)(LauncherFlags&, const NodePlace&, const Environment&);
};

/// Null if `command` is none that sdrv knows.
const NodeLauncher* FindNodeLauncher(const std::vector<std::string>& command);

/// Adds the flags that are missing. Throws if one that is there contradicts the world.
std::vector<std::string> CompleteNodeLauncher(std::vector<std::string> command,
                                              const NodePlace& place,
                                              const Environment& environment);

}  // namespace sdrv::client
