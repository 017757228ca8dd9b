#pragma once

#include <cstddef>
#include <utility>

namespace sdrv {

/// The bytes that a store's clients may make the server hold.
struct Budget {
  std::size_t limit_bytes = 0;
  std::size_t used_bytes = 0;
};

/// A share of a Budget, which must outlive it.
class Lease {
 public:
  explicit Lease(Budget& budget) : budget_(&budget) {}
  Lease(Lease&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  Lease& operator=(Lease&&) = delete;
  ~Lease() { Clear(); }

  /// Call it before allocating. If the budget cannot cover `bytes`, nothing changes.
  [[nodiscard]] bool Resize(std::size_t bytes) {
    const std::size_t others = budget_->used_bytes - bytes_;
    if (bytes > budget_->limit_bytes - others) return false;
    budget_->used_bytes = others + bytes;
    bytes_ = bytes;
    return true;
  }
  void Clear() { budget_->used_bytes -= std::exchange(bytes_, 0); }

 private:
  Budget* budget_;
  std::size_t bytes_ = 0;
};

}  // namespace sdrv
