#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

// The few uses of libsodium: BLAKE2b, ChaCha20-Poly1305, Base64 and random bytes.
namespace sdrv {

using Key = std::array<unsigned char, 32>;
inline constexpr std::size_t kSealBytes = 16;

/// At most 256 of them.
std::string RandomBytes(std::size_t count);

/// A keyed hash. Each part's length is hashed too, so different lists never collide.
Key Derive(const Key& key, std::initializer_list<std::string_view> parts);

/// A stable name for `parts`: 32 hexadecimal digits.
std::string Fingerprint(std::initializer_list<std::string_view> parts);

/// As Python's urlsafe_b64encode writes it.
std::string Base64Url(std::string_view bytes);

/// Compares in constant time.
bool Matches(const Key& key, std::string_view bytes);

inline std::string_view AsBytes(const Key& key) {
  return {reinterpret_cast<const char*>(key.data()), key.size()};
}

/// Appends `plain` to `out`, encrypted and authenticated. No `sequence` may repeat under one key.
void Seal(const Key& key, std::uint64_t sequence, std::string_view plain, std::string& out);

/// False if `sealed` was altered, or sealed with another key or sequence number.
bool Unseal(const Key& key, std::uint64_t sequence, std::string_view sealed, std::string& plain);

}  // namespace sdrv
