#pragma once

#include <sys/uio.h>

#include <span>
#include <string>
#include <vector>

#include "server/buffers/value.h"

namespace sdrv {

/// What a connection has yet to send: some bytes, then some values. Values are not copied until
/// the socket takes them, so a thousand readers of one value cost a thousand pointers.
class Output {
 public:
  /// Bytes go before values, so add none once there is a value.
  std::string& bytes() { return bytes_; }
  void Add(const Value& value) { values_.push_back(value); }

  bool empty() const { return bytes_.empty() && values_.empty(); }
  bool has_values() const { return !values_.empty(); }
  std::size_t footprint_bytes() const { return bytes_.size() + (values_.size() * sizeof(Value)); }

  /// Points `slices` at the next bytes and returns how many slices it used. Small pieces are
  /// joined in `staging`, which the kernel copies faster than a slice each.
  std::size_t Gather(std::span<iovec> slices, std::span<char> staging) const;
  void Consume(std::size_t count);

  /// Hands over what is unsent, and keeps the capacity for the next reply.
  Output TakeRest();
  void Clear();

 private:
  /// Piece 0 is the bytes, and piece n the n-th value.
  std::string_view Piece(std::size_t index) const {
    return index == 0 ? bytes_ : values_[index - 1].wire();
  }

  std::string bytes_;
  std::vector<Value> values_;
  std::size_t piece_ = 0;
  std::size_t offset_ = 0;
};

}  // namespace sdrv
