#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "server/store/client.h"

namespace sdrv::store {

using c10d::Op;

inline const std::string kReady(1, c10d::kReady);
inline const std::string kNotReady(1, c10d::kNotReady);
inline const std::string kCancelled(1, c10d::kWaitCancelled);

inline std::string Int(std::int64_t number) {
  std::string bytes;
  AppendNumber(bytes, number);
  return bytes;
}

inline std::string Str(std::string_view text) { return Int(std::ssize(text)).append(text); }

using Strings = std::initializer_list<std::string_view>;

/// A request in the current dialect whose fields are all strings.
inline std::string Encode(Op op, Strings fields = {}) {
  c10d::Writer writer(op);
  for (const std::string_view field : fields) writer.String(field);
  return writer.bytes;
}

inline std::string EncodeList(Op op, Strings fields) {
  const auto count = std::ssize(fields) / (op == Op::kMultiSet ? 2 : 1);
  return Encode(op, fields).insert(1, Int(count));
}

inline std::string EncodePing(std::uint32_t pid) {
  std::string bytes = Encode(Op::kPing);
  AppendNumber(bytes, pid);
  return bytes;
}

/// Takes up to `limit` bytes, as a socket would.
inline std::string Drain(Output& output, std::size_t limit = SIZE_MAX) {
  std::string sent;
  std::array<iovec, 3> slices{};
  std::array<char, 4096> staging{};
  while (!output.empty() && sent.size() < limit) {
    const std::size_t before = sent.size();
    for (const iovec& slice : std::span(slices).first(output.Gather(slices, staging))) {
      sent.append(static_cast<char*>(slice.iov_base), std::min(slice.iov_len, limit - sent.size()));
    }
    output.Consume(sent.size() - before);
  }
  return sent;
}

/// A connection without the socket, which has sent nothing yet.
class RawClient : public Client {
 public:
  explicit RawClient(Store& store, const IpAddress& address = IpAddress::Loopback())
      : Client(store, address) {}

  /// Returns all that has been received since the last call.
  std::string Send(std::string_view bytes) {
    pending_ += bytes;
    while (error_.empty() && pending_.size() >= needed_bytes_) {
      Output output;
      const auto result = Serve(pending_, output);
      received_ += Drain(output);
      needed_bytes_ = 1;
      ambiguous_ = std::holds_alternative<Ambiguous>(result);
      if (ambiguous_) break;
      if (const auto* consumed = std::get_if<std::size_t>(&result)) pending_.erase(0, *consumed);
      if (const auto* more = std::get_if<NeedMore>(&result)) needed_bytes_ = more->at_least;
      if (const auto* malformed = std::get_if<Malformed>(&result)) error_ = malformed->reason;
    }
    return Received();
  }
  std::string Received() { return std::exchange(received_, {}); }

  /// Why the server closed the connection; empty while it is open.
  const std::string& error() const { return error_; }
  bool ambiguous() const { return ambiguous_; }

 private:
  void OnReady() override { received_ += c10d::kReady; }

  std::string pending_;
  std::size_t needed_bytes_ = 1;
  std::string received_;
  std::string error_;
  bool ambiguous_ = false;
};

/// Speaks the current dialect.
class FakeClient : public RawClient {
 public:
  explicit FakeClient(Store& store, const IpAddress& address = IpAddress::Loopback())
      : RawClient(store, address) {
    Send(c10d::kValidate);
  }

  std::string Call(Op op, Strings fields = {}) { return Send(Encode(op, fields)); }
  std::string Set(std::string_view key, std::string_view value) {
    return Call(Op::kSet, {key, value});
  }
  std::string Get(std::string_view key) { return Call(Op::kGet, {key}); }
  std::string Push(std::string_view key, std::string_view item) {
    return Call(Op::kQueuePush, {key, item});
  }
  std::string Wait(Strings keys) { return Send(EncodeList(Op::kWait, keys)); }
  std::string Check(Strings keys) { return Send(EncodeList(Op::kCheck, keys)); }
  std::string Add(std::string_view key, std::int64_t delta) {
    return Send(Encode(Op::kAdd, {key}) + Int(delta));
  }
  std::string Barrier(std::string_view key, std::int64_t size) {
    return Send(Encode(Op::kBarrier, {key}) + Int(size));
  }
};

}  // namespace sdrv::store
