#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/bytes.h"

// The vocabulary of PyTorch's TCPStore protocol; docs/store.md describes it.
namespace sdrv::c10d {

/// Numbered as from PyTorch 2.2 on.
enum class Op : std::uint8_t {
  kValidate,
  kSet,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kNumKeys,
  kDelete,
  kAppend,
  kMultiGet,
  kMultiSet,
  kCancelWait,
  kPing,
  kQueuePush,
  kQueuePop,
  kQueueLen,
  kListKeys,
  kBarrier,
};

inline constexpr std::string_view kValidate{"\x00\xce\xf7\x85\x3c", 5};

inline constexpr char kReady = 0;  ///< Answers WAIT, BARRIER and CHECK.
inline constexpr char kNotReady = 1;
inline constexpr char kWaitCancelled = 1;

// The limits of PyTorch's own server.
inline constexpr std::size_t kMaxKeyBytes = 8192;
inline constexpr std::size_t kMaxValueBytes = 8U << 20U;
inline constexpr std::size_t kMaxKeysPerRequest = 131'072;

inline void AppendString(std::string& out, std::string_view text) {
  AppendNumber<std::uint64_t>(out, text.size());
  out.append(text);
}

/// Builds one request: `Writer(Op::kAdd).String("/n").Number(1).bytes`.
struct Writer {
  explicit Writer(Op op) : bytes(1, static_cast<char>(op)) {}
  Writer& String(std::string_view text) {
    AppendString(bytes, text);
    return *this;
  }
  Writer& Number(std::int64_t number) {
    AppendNumber(bytes, number);
    return *this;
  }
  std::string bytes;
};

}  // namespace sdrv::c10d
