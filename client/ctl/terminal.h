#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/environment.h"

namespace sdrv::ctl {

enum class Color : std::uint8_t {
  kNone = 0,
  kBold = 1,
  kDim = 2,
  kRed = 31,
  kGreen,
  kYellow,
  kBlue,
  kMagenta,
  kCyan
};

/// What standard output can show.
struct Terminal {
  static Terminal Detect(const Environment& environment);
  std::string Paint(Color color, std::string_view text) const;

  bool styled = false;
  std::size_t columns = 100;
  std::size_t rows = 24;
};

/// Aligned columns under a heading. Cells may hold a peer's text.
class Table {
 public:
  explicit Table(std::vector<std::string> heading) { Add(std::move(heading)); }
  void Add(std::vector<std::string> cells);
  std::string Render(const Terminal& terminal) const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

/// Writes to standard output, or throws.
void Print(std::string_view text);

}  // namespace sdrv::ctl
