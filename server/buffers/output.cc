#include "server/buffers/output.h"

#include <cstring>
#include <iterator>

namespace sdrv {
namespace {

constexpr std::size_t kLargestStagedPiece = 2048;

}  // namespace

std::size_t Output::Gather(std::span<iovec> slices, std::span<char> staging) const {
  std::size_t used = 0;
  bool last_is_staged = false;
  for (std::size_t index = piece_; index <= values_.size() && used < slices.size(); ++index) {
    const std::string_view piece = Piece(index).substr(index == piece_ ? offset_ : 0);
    if (piece.empty()) continue;  // A slice of its own would turn a send into a sendmsg.
    if (piece.size() > kLargestStagedPiece) {
      slices[used++] = {const_cast<char*>(piece.data()), piece.size()};
      last_is_staged = false;
      continue;
    }
    if (piece.size() > staging.size()) break;
    if (!last_is_staged) slices[used++] = {staging.data(), 0};
    std::memcpy(staging.data(), piece.data(), piece.size());
    slices[used - 1].iov_len += piece.size();
    staging = staging.subspan(piece.size());
    last_is_staged = true;
  }
  return used;
}

void Output::Consume(std::size_t count) {
  offset_ += count;
  for (; piece_ <= values_.size(); ++piece_) {
    const std::size_t size = Piece(piece_).size();
    if (offset_ < size) return;
    offset_ -= size;
  }
  Clear();
}

Output Output::TakeRest() {
  Output rest;
  if (piece_ == 0) {
    rest.bytes_ = bytes_.substr(offset_);
  } else {
    rest.piece_ = 1;
    rest.offset_ = offset_;
  }
  const auto unsent = values_.begin() + static_cast<std::ptrdiff_t>(piece_ - rest.piece_);
  rest.values_.assign(std::make_move_iterator(unsent), std::make_move_iterator(values_.end()));
  Clear();
  return rest;
}

void Output::Clear() {
  bytes_.clear();
  values_.clear();
  piece_ = offset_ = 0;
}

}  // namespace sdrv
