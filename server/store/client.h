#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "server/buffers/output.h"
#include "server/store/codec.h"
#include "server/store/store.h"

namespace sdrv::store {

/// One client of a store. A subclass implements OnReady by sending c10d::kReady.
class Client : public KeySpace::Waiter {
 public:
  Client(Store& store, const IpAddress& peer)
      : Waiter(store.keys), store_(store), peer_(peer), round_(store.rounds) {}
  ~Client() override { Cancel(); }  // Before the round goes, with the keys that it waits for.

  /// Serves the request that `input` starts with, and returns the bytes consumed.
  /// `output` must hold no values.
  std::variant<NeedMore, Malformed, Ambiguous, std::size_t> Serve(std::string_view input,
                                                                  Output& output);

  /// Call it if nothing has followed an Ambiguous request, then serve that again.
  void AssumeTorch113() { dialect_ = Dialect::kTorch113; }

 private:
  enum class Outcome : std::uint8_t { kDone, kOverBudget, kNotANumber };

  Outcome Execute(const Request& request, Output& output);
  Outcome CompareSet(const Request& request, Output& output);
  Outcome Add(const Request& request, Output& output);
  Outcome Barrier(const Request& request, Output& output);
  Outcome Wait(StringList keys, Output& output);
  void MultiGet(StringList keys, Output& output);
  Outcome MultiSet(StringList pairs);
  Outcome ListKeys(Output& output);
  void Check(StringList keys, Output& output);
  void QueuePop(KeyRef key, Output& output);
  /// What is known from the same list of other clients, if anything can be.
  RecentLists::Answers* Recall(StringList keys);
  std::optional<std::int64_t> Sum(KeyRef key, std::int64_t delta) const;
  static Outcome Stored(bool ok) { return ok ? Outcome::kDone : Outcome::kOverBudget; }

  Store& store_;
  IpAddress peer_;
  Rounds::Client round_;
  Dialect dialect_ = Dialect::kUnknown;
};

}  // namespace sdrv::store
