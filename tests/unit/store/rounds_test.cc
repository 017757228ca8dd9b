#include <gtest/gtest.h>

#include <memory>

#include "tests/unit/store/fake_client.h"

namespace sdrv::store {
namespace {

constexpr std::string_view kAddress0 = "/default_pg/0//cpu//0/0";
constexpr std::string_view kAddress1 = "/default_pg/0//cpu//0/1";
constexpr std::uint32_t kNoPing = 0;

struct RoundsOfTwo : testing::Test {
  using Connection = std::unique_ptr<FakeClient>;

  /// A clone, or a TCPStore made without a world size.
  Connection Connect(std::uint32_t pid, const char* address = "10.0.0.1") {
    auto client =
        std::make_unique<FakeClient>(store, IpAddress::FromText(address).value_or(IpAddress()));
    if (pid != kNoPing) client->Send(EncodePing(pid));
    return client;
  }
  Connection Announce(std::uint32_t pid, const char* address = "10.0.0.1") {
    Connection client = Connect(pid, address);
    client->Add("init/", 1);
    return client;
  }
  Connection Init(std::uint32_t pid, std::string_view key, std::string_view value,
                  const char* address = "10.0.0.1") {
    Connection client = Announce(pid, address);
    client->Set(key, value);
    return client;
  }

  Store store{{}, 2};
};

TEST_F(RoundsOfTwo, AFastRankWaitsForTheSlowOnesNewAddress) {
  for (const std::string_view key :
       {kAddress1, std::string_view("//worker/attempt_0/default_pg/1")}) {
    Connection fast = Init(kNoPing, kAddress0, "old");
    Connection slow = Init(kNoPing, key, "old");
    fast.reset();
    fast = Init(kNoPing, kAddress0, "new");
    EXPECT_EQ(fast->Wait({key}), "");
    EXPECT_EQ(slow->Get(kAddress0), Str("old"));
    slow.reset();
    slow = Init(kNoPing, key, "new");
    EXPECT_EQ(fast->Get(key), kReady + Str("new"));
  }
}

TEST_F(RoundsOfTwo, ARankThatLeavesEarlyLeavesItsKeysForTheLateOne) {
  Init(1, kAddress0, "early");
  EXPECT_EQ(Init(2, kAddress1, "late")->Get(kAddress0), Str("early"));
}

TEST_F(RoundsOfTwo, AProcessThatInitsAgainNeedNotHaveClosed) {
  const Connection leaked = Init(1, kAddress0, "old");
  const Connection slow = Init(2, kAddress1, "old");
  EXPECT_EQ(Init(1, kAddress0, "new")->Check({kAddress1}), kNotReady);
}

TEST_F(RoundsOfTwo, OtherKeysOutliveRounds) {
  Init(1, kAddress0, "old")->Set("/epoch", "7");
  Init(2, kAddress1, "old");
  const Connection next = Init(1, kAddress0, "new");
  EXPECT_EQ(next->Get("/epoch"), Str("7"));
  EXPECT_EQ(next->Call(Op::kNumKeys), Int(3)) << "init/, /epoch and the new address";
}

TEST_F(RoundsOfTwo, ExtraClientsNeitherFillNorEndARound) {
  const Connection first = Init(1, kAddress0, "address");
  Announce(1)->Set("/mine", "");
  EXPECT_EQ(Connect(1)->Get(kAddress0), Str("address"));
  EXPECT_EQ(Connect(kNoPing)->Get(kAddress0), Str("address"));
  const Connection second = Init(2, kAddress1, "address");
  EXPECT_EQ(second->Get(kAddress0), Str("address"));
  EXPECT_EQ(Announce(3)->Get(kAddress1), Str("address"));
}

TEST_F(RoundsOfTwo, ACloneFollowsItsParentIntoAnOldRound) {
  Connection fast = Init(7, kAddress0, "old", "10.0.0.1");
  const Connection slow = Init(7, kAddress1, "old", "10.0.0.2");
  fast.reset();
  fast = Init(7, kAddress0, "new", "10.0.0.1");
  EXPECT_EQ(Connect(7, "10.0.0.1")->Get(kAddress0), Str("new"));
  EXPECT_EQ(Connect(7, "10.0.0.2")->Get(kAddress0), Str("old"));
}

TEST_F(RoundsOfTwo, ACloneThatIsUsedFirstEndsUpWithItsParent) {
  Init(1, kAddress0, "old");
  Init(2, kAddress1, "old");
  const Connection parent = Announce(1);
  Connect(1)->Set(kAddress0, "new");
  EXPECT_EQ(parent->Get(kAddress0), Str("new"));
  EXPECT_EQ(Init(2, kAddress1, "new")->Get(kAddress0), Str("new"));
}

TEST_F(RoundsOfTwo, AnOldRoundGoesWithItsLastClientEvenIfThatWaits) {
  Init(1, kAddress0, "old");
  Connection slow = Init(2, kAddress1, "old");
  const Connection fast = Init(1, kAddress0, "new");
  slow->Wait({"/default_pg/never"});
  EXPECT_EQ(store.keys.CountAll(), 4U);
  slow.reset();
  EXPECT_EQ(store.keys.CountAll(), 2U);
}

TEST(Rounds, AStoreWithoutAWorldHasNone) {
  Store store({}, 0);
  for (int count = 1; count <= 3; ++count) {
    FakeClient client(store);
    client.Add("init/", 1);
    EXPECT_EQ(client.Add(kAddress0, 1), Int(count));
  }
}

}  // namespace
}  // namespace sdrv::store
