#include "common/base/crypto.h"

#include <sodium.h>
#include <unistd.h>

#include <cstring>

#include "common/base/error.h"
#include "common/base/text.h"

namespace sdrv {
namespace {

static_assert(kSealBytes == crypto_aead_chacha20poly1305_ietf_ABYTES);
static_assert(sizeof(Key) == crypto_aead_chacha20poly1305_ietf_KEYBYTES);

void InitializeSodium() {
  static const bool ready = sodium_init() >= 0;
  SDRV_CHECK(ready);
}

const unsigned char* Unsigned(const void* bytes) {
  return static_cast<const unsigned char*>(bytes);
}

auto Nonce(std::uint64_t sequence) {
  std::array<unsigned char, crypto_aead_chacha20poly1305_ietf_NPUBBYTES> nonce{};
  std::memcpy(nonce.data(), &sequence, sizeof sequence);
  return nonce;
}

}  // namespace

std::string RandomBytes(std::size_t count) {
  // Some builds of libsodium read a descriptor for this, which our forked children have closed.
  std::string bytes(count, '\0');
  SDRV_CHECK(getentropy(bytes.data(), count) == 0);
  return bytes;
}

Key Derive(const Key& key, std::initializer_list<std::string_view> parts) {
  InitializeSodium();
  Key derived;
  crypto_generichash_state state;
  crypto_generichash_init(&state, key.data(), key.size(), derived.size());
  for (const std::string_view part : parts) {
    const std::uint64_t length = part.size();
    crypto_generichash_update(&state, Unsigned(&length), sizeof length);
    crypto_generichash_update(&state, Unsigned(part.data()), length);
  }
  crypto_generichash_final(&state, derived.data(), derived.size());
  return derived;
}

std::string Fingerprint(std::initializer_list<std::string_view> parts) {
  return Hex(AsBytes(Derive(Key{}, parts)).substr(0, 16));
}

std::string Base64Url(std::string_view bytes) {
  constexpr int kVariant = sodium_base64_VARIANT_URLSAFE;
  std::string text(sodium_base64_encoded_len(bytes.size(), kVariant), '\0');
  sodium_bin2base64(text.data(), text.size(), Unsigned(bytes.data()), bytes.size(), kVariant);
  text.pop_back();  // The terminating zero.
  return text;
}

bool Matches(const Key& key, std::string_view bytes) {
  return bytes.size() == key.size() && sodium_memcmp(key.data(), bytes.data(), key.size()) == 0;
}

void Seal(const Key& key, std::uint64_t sequence, std::string_view plain, std::string& out) {
  const std::size_t start = out.size();
  out.resize(start + plain.size() + kSealBytes);
  crypto_aead_chacha20poly1305_ietf_encrypt(reinterpret_cast<unsigned char*>(&out[start]), nullptr,
                                            Unsigned(plain.data()), plain.size(), nullptr, 0,
                                            nullptr, Nonce(sequence).data(), key.data());
}

bool Unseal(const Key& key, std::uint64_t sequence, std::string_view sealed, std::string& plain) {
  if (sealed.size() < kSealBytes) return false;
  plain.resize(sealed.size() - kSealBytes);
  return crypto_aead_chacha20poly1305_ietf_decrypt(reinterpret_cast<unsigned char*>(plain.data()),
                                                   nullptr, nullptr, Unsigned(sealed.data()),
                                                   sealed.size(), nullptr, 0,
                                                   Nonce(sequence).data(), key.data()) == 0;
}

}  // namespace sdrv
