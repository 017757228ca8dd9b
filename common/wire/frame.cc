#include "common/wire/frame.h"

#include <fmt/format.h>

namespace sdrv {

std::string EncodeFrame(std::string_view payload) {
  std::string frame;
  AppendNumber(frame, static_cast<std::uint32_t>(payload.size()));
  return frame.append(payload);
}

std::variant<NeedMore, Malformed, Frame> DecodeFrame(std::string_view input, std::size_t limit) {
  constexpr std::size_t kHeader = sizeof(std::uint32_t);
  if (input.size() < kHeader) return NeedMore{kHeader};
  const std::size_t length = LoadNumber<std::uint32_t>(input);
  if (length > limit) {
    return Malformed{fmt::format("a frame of {} bytes exceeds the limit of {}", length, limit)};
  }
  if (input.size() < kHeader + length) return NeedMore{kHeader + length};
  return Frame{input.substr(kHeader, length), kHeader + length};
}

std::string Channel::Encode(const Message& message) {
  const std::string plain = message.SerializeAsString();
  std::string frame;
  AppendNumber(frame, static_cast<std::uint32_t>(plain.size() + kSealBytes));
  Seal(send_key_, sent_++, plain, frame);
  return frame;
}

std::variant<NeedMore, Malformed, std::size_t> Channel::Decode(std::string_view input,
                                                               Message& message) {
  auto decoded = DecodeFrame(input, receive_limit_);
  if (const auto* more = std::get_if<NeedMore>(&decoded)) return *more;
  if (auto* malformed = std::get_if<Malformed>(&decoded)) return std::move(*malformed);
  const Frame& frame = std::get<Frame>(decoded);
  std::string plain;
  if (!Unseal(receive_key_, received_++, frame.payload, plain)) {
    return Malformed{"a frame failed authentication"};
  }
  if (!message.ParseFromString(plain)) return Malformed{"a frame holds no valid message"};
  return frame.consumed_bytes;
}

}  // namespace sdrv
