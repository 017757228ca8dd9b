#include <benchmark/benchmark.h>

#include <string>

#include "server/store/codec.h"

namespace sdrv::store {
namespace {

void DecodeRepeatedly(benchmark::State& state, const std::string& request, std::int64_t keys) {
  if (!std::holds_alternative<Decoded>(Decode(request, Dialect::kCurrent))) {
    state.SkipWithError("the request does not decode");
  }
  for ([[maybe_unused]] auto iteration : state) {
    auto result = Decode(request, Dialect::kCurrent);
    benchmark::DoNotOptimize(result);
  }
  state.SetItemsProcessed(state.iterations() * keys);
}

/// The time must not depend on the size of the value.
void DecodeSet(benchmark::State& state) {
  const std::string value(state.range(0), 'v');
  DecodeRepeatedly(state, c10d::Writer(c10d::Op::kSet).String("/default_pg/0").String(value).bytes,
                   1);
}
BENCHMARK(DecodeSet)->Arg(64)->Arg(1 << 20);

void DecodeWait(benchmark::State& state) {
  c10d::Writer writer(c10d::Op::kWait);
  writer.Number(state.range(0));
  for (int rank = 0; rank < state.range(0); ++rank) {
    writer.String("/default_pg/" + std::to_string(rank));
  }
  DecodeRepeatedly(state, writer.bytes, state.range(0));
}
BENCHMARK(DecodeWait)->Arg(1)->Arg(2000);

}  // namespace
}  // namespace sdrv::store
