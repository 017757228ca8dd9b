#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "server/buffers/budget.h"

namespace sdrv {

/// Bytes that the key space shares with the replies still being sent, copied only on a write.
/// Unlike shared_ptr it is one word and counts without atomics: one reply may hold 131,072.
class Value {
 public:
  /// No value, which reads as an empty one.
  Value() = default;
  Value(const Value& other) : shared_(other.shared_) {
    if (shared_ != nullptr) ++shared_->holders;
  }
  Value(Value&& other) noexcept : shared_(std::exchange(other.shared_, nullptr)) {}
  Value& operator=(Value other) noexcept {
    std::swap(shared_, other.shared_);
    return *this;
  }
  ~Value() {
    if (shared_ != nullptr && --shared_->holders == 0) delete shared_;
  }

  /// These change nothing and return false if the budget is spent.
  [[nodiscard]] bool Assign(std::string_view bytes, Budget& budget) {
    return Write(0, bytes, budget);
  }
  [[nodiscard]] bool Append(std::string_view more, Budget& budget) {
    return Write(bytes().size(), more, budget);
  }

  /// One value whose wire() is those of all `parts` in a row, or no value if the budget is spent.
  static Value Join(std::span<const Value> parts, Budget& budget);
  /// What Join takes of the budget.
  static std::size_t JoinedBytes(std::span<const Value> parts);

  explicit operator bool() const { return shared_ != nullptr; }
  std::string_view bytes() const { return wire().substr(kLengthBytes); }
  /// As c10d sends it: the length, then the bytes.
  std::string_view wire() const { return shared_ == nullptr ? kEmptyWire : shared_->wire; }

 private:
  static constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
  static constexpr std::string_view kEmptyWire{"\0\0\0\0\0\0\0\0", kLengthBytes};

  struct Shared {
    Lease lease;
    std::string wire;
    std::size_t holders = 1;
  };

  bool Write(std::size_t kept_bytes, std::string_view more, Budget& budget);

  Shared* shared_ = nullptr;
};

}  // namespace sdrv
