#pragma once

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "common/base/bytes.h"
#include "common/base/crypto.h"

namespace sdrv {

using Message = google::protobuf::MessageLite;

/// Room for the layout of the longest host list, and for the roster of the largest world.
inline constexpr std::size_t kMaxClientFrameBytes = 16U << 20U;
inline constexpr std::size_t kMaxServerFrameBytes = 256U << 20U;

struct Frame {
  std::string_view payload;
  std::size_t consumed_bytes = 0;
};

/// A frame is a 32-bit length and that many bytes.
std::string EncodeFrame(std::string_view payload);
std::variant<NeedMore, Malformed, Frame> DecodeFrame(std::string_view input, std::size_t limit);

/// Seals and opens the frames of one connection. Each direction has its own key and counts its
/// frames, so one that was altered, replayed, reordered or reflected does not open.
class Channel {
 public:
  Channel(const Key& send_key, const Key& receive_key, std::size_t receive_limit)
      : send_key_(send_key), receive_key_(receive_key), receive_limit_(receive_limit) {}

  std::string Encode(const Message& message);

  /// On success fills `message` and returns the number of bytes consumed.
  std::variant<NeedMore, Malformed, std::size_t> Decode(std::string_view input, Message& message);

 private:
  Key send_key_;
  Key receive_key_;
  std::size_t receive_limit_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

}  // namespace sdrv
