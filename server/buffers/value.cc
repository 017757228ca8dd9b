#include "server/buffers/value.h"

#include <cstring>

namespace sdrv {

std::size_t Value::JoinedBytes(std::span<const Value> parts) {
  std::size_t bytes = sizeof(Shared);
  for (const Value& part : parts) bytes += part.wire().size();
  return bytes;
}

Value Value::Join(std::span<const Value> parts, Budget& budget) {
  const std::size_t bytes = JoinedBytes(parts);
  Value joined;
  Lease lease(budget);
  if (!lease.Resize(bytes)) return joined;
  joined.shared_ = new Shared{std::move(lease)};
  joined.shared_->wire.reserve(bytes - sizeof(Shared));
  for (const Value& part : parts) joined.shared_->wire += part.wire();
  return joined;
}

bool Value::Write(std::size_t kept_bytes, std::string_view more, Budget& budget) {
  const std::uint64_t length = kept_bytes + more.size();
  const std::size_t needed = kLengthBytes + length;
  const bool in_place = shared_ != nullptr && shared_->holders == 1 &&
                        needed <= shared_->wire.capacity() &&
                        shared_->wire.capacity() <= 2 * needed;
  if (!in_place) {
    // Room to spare keeps a run of appends linear.
    const std::size_t capacity = needed + (kept_bytes / 2);
    Lease lease(budget);
    if (!lease.Resize(sizeof(Shared) + capacity)) return false;
    Value fresh;
    fresh.shared_ = new Shared{std::move(lease)};
    fresh.shared_->wire.reserve(capacity);
    fresh.shared_->wire.append(wire().substr(0, kLengthBytes + kept_bytes));
    std::swap(shared_, fresh.shared_);
  }
  shared_->wire.resize(kLengthBytes + kept_bytes);
  shared_->wire.append(more);
  std::memcpy(shared_->wire.data(), &length, kLengthBytes);
  return true;
}

}  // namespace sdrv
