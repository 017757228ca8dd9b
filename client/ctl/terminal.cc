#include "client/ctl/terminal.h"

#include <sys/ioctl.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/file.h"

namespace sdrv::ctl {

Terminal Terminal::Detect(const Environment& environment) {
  Terminal terminal;
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return terminal;
  terminal.styled = !environment.Has("NO_COLOR") && environment.Get("TERM") != "dumb";
  if (size.ws_col > 0) terminal.columns = size.ws_col;
  if (size.ws_row > 0) terminal.rows = size.ws_row;
  return terminal;
}

std::string Terminal::Paint(Color color, std::string_view text) const {
  if (!styled || color == Color::kNone) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(color), text);
}

void Table::Add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = cell.empty() ? "-" : Printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::Render(const Terminal& terminal) const {
  std::vector<std::size_t> widths(rows_.front().size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      line += fmt::format("{:{}}  ", row[i], widths[i]);
    }
    text += terminal.Paint(text.empty() ? Color::kBold : Color::kNone, line + row.back()) + "\n";
  }
  return text;
}

void Print(std::string_view text) {
  if (!WriteAll(STDOUT_FILENO, text)) FailErrno("cannot write to standard output");
}

}  // namespace sdrv::ctl
