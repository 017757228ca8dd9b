#pragma once

#include <bit>
#include <cstring>
#include <string>
#include <string_view>

// What both wire formats are made of.
namespace sdrv {

static_assert(std::endian::native == std::endian::little, "both wire formats are little-endian");

/// The input ends inside a message. Decoding again is useless before it has `at_least` bytes.
struct NeedMore {
  std::size_t at_least = 0;
};

/// The peer's mistake, which costs it the connection.
struct Malformed {
  std::string reason;
};

template <typename Number>
void AppendNumber(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

/// `bytes` must hold at least one Number.
template <typename Number>
Number LoadNumber(std::string_view bytes) {
  Number number;
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

}  // namespace sdrv
