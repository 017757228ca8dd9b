#include <gtest/gtest.h>

#include "tests/unit/store/fake_client.h"

namespace sdrv::store {
namespace {

constexpr Options kSmallStore{.limit_bytes = 10'000};
constexpr std::string_view kStoreIsFull =
    "the store is full at 10000 bytes; raise sdrv-server --store-limit";

std::string RepeatedKey(Op op, std::string_view key, std::int64_t count) {
  c10d::Writer writer(op);
  writer.Number(count);
  while (count-- > 0) writer.String(key);
  return writer.bytes;
}

TEST(Limits, AreThoseOfPyTorch) {
  Store store({}, 0);
  FakeClient client(store);
  const std::string key(8192, 'k');
  const std::string value(8U << 20U, 'v');
  client.Set(key, value);
  client.Call(Op::kAppend, {key, "more"});
  EXPECT_TRUE(client.Get(key) == Str(value + "more"));
  EXPECT_EQ(client.Send(RepeatedKey(Op::kCheck, "", 131'072)), kNotReady);
}

TEST(Limits, ALengthIsRefusedBeforeItsBytesArrive) {
  const std::pair<std::string, std::string> cases[] = {
      {Encode(Op::kGet) + Int(8193), "8193 bytes in a key exceed the limit of 8192"},
      {Encode(Op::kSet, {"/k"}) + Int(8'388'609),
       "8388609 bytes in a value exceed the limit of 8388608"},
      {Encode(Op::kWait) + Int(131'073), "131073 keys in a request exceed the limit of 131072"},
      {Encode(Op::kMultiSet) + Int(1) + Str("/k") + Int(-1),
       "18446744073709551615 bytes in a value exceed the limit of 8388608"}};
  for (const auto& [bytes, reason] : cases) {
    Store store({}, 0);
    FakeClient client(store);
    client.Send(bytes);
    EXPECT_EQ(client.error(), reason);
    EXPECT_EQ(store.budget.used_bytes, 0U);
  }
}

TEST(Budget, AWriteThatDoesNotFitChangesNothing) {
  Store store(kSmallStore, 0);
  FakeClient reader(store);
  reader.Set("/k", "kept");
  const std::size_t used_bytes = store.budget.used_bytes;
  const std::string large(10'000, 'x');
  for (const std::string& write :
       {Encode(Op::kSet, {"/k", large}), Encode(Op::kSet, {"/new", large}),
        Encode(Op::kAppend, {"/k", large}), Encode(Op::kQueuePush, {"/q", large}),
        Encode(Op::kCompareSet, {"/k", "kept", large}), EncodeList(Op::kMultiSet, {"/k", large})}) {
    FakeClient writer(store);
    writer.Send(write);
    EXPECT_EQ(writer.error(), kStoreIsFull);
    EXPECT_EQ(store.budget.used_bytes, used_bytes);
    EXPECT_EQ(reader.Get("/k"), Str("kept"));
  }
}

TEST(Budget, EmptyValuesAndWaitsAreNotFree) {
  Store store(kSmallStore, 0);
  FakeClient setter(store);
  for (int i = 0; i < 1000; ++i) setter.Set(std::to_string(i), "");
  EXPECT_EQ(setter.error(), kStoreIsFull);

  Store other(kSmallStore, 0);
  {
    FakeClient waiter(other);
    waiter.Send(RepeatedKey(Op::kWait, "/k", 10'000));
    EXPECT_EQ(waiter.error(), kStoreIsFull);
  }
  EXPECT_EQ(other.budget.used_bytes, 0U);
}

TEST(Budget, AFullStoreCanBeReadAndEmptied) {
  Store store(kSmallStore, 0);
  FakeClient client(store);
  client.Set("/k", "v");
  Lease rest(store.budget);
  ASSERT_TRUE(rest.Resize(store.budget.limit_bytes - store.budget.used_bytes));
  EXPECT_EQ(client.Wait({"/k"}), kReady);
  EXPECT_EQ(client.Get("/k"), Str("v"));
  EXPECT_EQ(client.Call(Op::kDelete, {"/k"}), Int(1));
}

TEST(Budget, ARepeatedKeyCostsAPointerEachAndItsValueOnce) {
  Store store({}, 0);
  FakeClient client(store);
  client.Set("/k", std::string(1U << 20U, 'x'));
  const std::size_t used_bytes = store.budget.used_bytes;
  Output unsent;
  client.Serve(RepeatedKey(Op::kMultiGet, "/k", 10'000), unsent);
  EXPECT_EQ(unsent.footprint_bytes(), 10'000 * sizeof(void*));
  EXPECT_EQ(store.budget.used_bytes, used_bytes);

  client.Call(Op::kDelete, {"/k"});
  EXPECT_GT(store.budget.used_bytes, 1U << 20U) << "the unsent reply still holds the value";
  unsent.Clear();
  EXPECT_EQ(store.budget.used_bytes, 0U);
}

}  // namespace
}  // namespace sdrv::store
