#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Reading what the kernel says in /dev, /proc and /sys.
namespace sdrv::client {

/// The paths that match a shell's pattern, braces included, with "9" before "10".
std::vector<std::string> Glob(const std::string& pattern);

/// A small file's trimmed text. Empty if it cannot be read.
std::string ReadAttribute(const std::string& path);

/// In lines of names and values, the first word after `name`. Empty if no line has that name.
std::string FieldOf(std::string_view text, std::string_view name);
std::optional<std::uint64_t> NumberOf(std::string_view text, std::string_view name);

}  // namespace sdrv::client
