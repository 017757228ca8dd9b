#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "tests/unit/store/fake_client.h"

namespace sdrv::store {
namespace {

using namespace std::string_literals;

struct Operations : testing::Test {
  Store store{{}, 0};
  FakeClient ann{store};
  FakeClient bob{store};
  FakeClient eve{store};
};
using Waits = Operations;
using Queues = Operations;
using Barriers = Operations;

TEST_F(Operations, KeysAndValuesAreAnyBytes) {
  EXPECT_EQ(ann.Set("/a\0b"s, "\0\xff"s), "");
  ann.Set("", "");
  EXPECT_EQ(bob.Get("/a\0b"s), Str("\0\xff"s));
  EXPECT_EQ(bob.Check({"/a"}), kNotReady);
  EXPECT_EQ(bob.Check({""}), kReady);
}

TEST_F(Operations, AnAbsentKeyReadsAsEmptyAndStaysAbsent) {
  ann.Set("/a", "1");
  EXPECT_EQ(ann.Get("/gone"), Str(""));
  EXPECT_EQ(ann.Send(EncodeList(Op::kMultiGet, {"/a", "/gone", "/a"})),
            Str("1") + Str("") + Str("1"));
  EXPECT_EQ(ann.Call(Op::kNumKeys), Int(1));
}

TEST_F(Operations, CompareSetOnAnAbsentKey) {
  EXPECT_EQ(ann.Call(Op::kCompareSet, {"/k", "old", "new"}), Str("old"));
  EXPECT_EQ(ann.Check({"/k"}), kNotReady);
  EXPECT_EQ(ann.Call(Op::kCompareSet, {"/k", "", "new"}), Str("new"));
  EXPECT_EQ(ann.Get("/k"), Str("new"));
}

TEST_F(Operations, CompareSetOnAPresentKeyAnswersWhatIsStored) {
  ann.Set("/k", "one");
  EXPECT_EQ(ann.Call(Op::kCompareSet, {"/k", "", "two"}), Str("one"));
  EXPECT_EQ(ann.Call(Op::kCompareSet, {"/k", "one", ""}), Str(""));
  EXPECT_EQ(ann.Call(Op::kCompareSet, {"/k", "one", "two"}), Str(""));
}

TEST_F(Operations, AddStartsFromZeroAndStoresDecimalText) {
  EXPECT_EQ(ann.Add("/n", 0), Int(0));
  EXPECT_EQ(ann.Get("/n"), Str("0"));
  EXPECT_EQ(ann.Add("/n", -42), Int(-42));
  EXPECT_EQ(ann.Get("/n"), Str("-42"));
}

TEST_F(Operations, AddParsesLikeStrtoll) {
  const std::pair<const char*, int> cases[] = {
      {" 12", 12}, {"12abc", 12}, {"+3", 3}, {"1.9", 1}, {"0x10", 0}, {"010", 10}, {"\t\n-7", -7}};
  for (const auto& [text, number] : cases) {
    ann.Set("/n", text);
    EXPECT_EQ(ann.Add("/n", 0), Int(number)) << text;
  }
}

TEST_F(Operations, AddToWhatIsNoNumberCostsTheConnectionOnly) {
  for (const char* text : {"abc", "-", "", " ", "+-1", "++1", "+ 1", "9223372036854775808"}) {
    FakeClient client(store);
    client.Set("/n", text);
    EXPECT_EQ(client.Add("/n", 1), "") << text;
    EXPECT_EQ(client.error(), "cannot add to /n, which is no number");
    EXPECT_EQ(ann.Get("/n"), Str(text));
  }
}

TEST_F(Operations, AddWraps) {
  ann.Add("/n", std::numeric_limits<std::int64_t>::max());
  EXPECT_EQ(ann.Add("/n", 1), Int(std::numeric_limits<std::int64_t>::min()));
  EXPECT_EQ(ann.Add("/n", -1), Int(std::numeric_limits<std::int64_t>::max()));
}

TEST_F(Operations, AppendCreatesAKeyEvenWithNothing) {
  EXPECT_EQ(ann.Call(Op::kAppend, {"/k", ""}), "");
  EXPECT_EQ(ann.Check({"/k"}), kReady);
  std::string expected;
  for (int i = 0; i < 100; ++i) {
    ann.Call(Op::kAppend, {"/k", std::to_string(i)});
    expected += std::to_string(i);
  }
  EXPECT_EQ(ann.Get("/k"), Str(expected));
}

TEST_F(Operations, TheLastDuplicateOfAMultiSetWins) {
  EXPECT_EQ(ann.Send(EncodeList(Op::kMultiSet, {"/a", "1", "/b", "2", "/a", "3"})), "");
  EXPECT_EQ(ann.Send(EncodeList(Op::kMultiGet, {"/b", "/a"})), Str("2") + Str("3"));
}

TEST_F(Operations, EmptyLists) {
  EXPECT_EQ(ann.Wait({}), kReady);
  EXPECT_EQ(ann.Check({}), kReady);
  EXPECT_EQ(ann.Send(EncodeList(Op::kMultiGet, {}) + EncodeList(Op::kMultiSet, {})), "");
  EXPECT_EQ(ann.Call(Op::kListKeys), Int(0));
}

TEST_F(Operations, DeleteSaysWhetherTheKeyExisted) {
  ann.Set("/k", "v");
  EXPECT_EQ(ann.Call(Op::kDelete, {"/k"}), Int(1));
  EXPECT_EQ(ann.Call(Op::kDelete, {"/k"}), Int(0));
}

TEST_F(Operations, CountAndListIncludeTheJoinCounterButNoAwaitedKey) {
  ann.Add("init/", 1);
  ann.Set("/k", "v");
  bob.Wait({"/awaited"});
  EXPECT_EQ(ann.Call(Op::kNumKeys), Int(2));
  EXPECT_THAT(ann.Call(Op::kListKeys),
              testing::AnyOf(Int(2) + Str("init/") + Str("/k"), Int(2) + Str("/k") + Str("init/")));
  EXPECT_EQ(store.arrivals.at(IpAddress::Loopback()), 1U);
}

TEST_F(Waits, EveryWriteWakes) {
  for (const std::string& write :
       {Encode(Op::kSet, {"/k", ""}), Encode(Op::kAppend, {"/k", ""}),
        Encode(Op::kAdd, {"/k"}) + Int(0), EncodeList(Op::kMultiSet, {"/k", ""}),
        Encode(Op::kCompareSet, {"/k", "", "v"})}) {
    EXPECT_EQ(ann.Wait({"/k"}) + bob.Wait({"/k"}), "");
    eve.Send(write);
    EXPECT_EQ(ann.Received(), kReady);
    EXPECT_EQ(bob.Received(), kReady);
    eve.Call(Op::kDelete, {"/k"});
  }
}

TEST_F(Waits, NeitherDeleteNorAFailedCompareSetWakes) {
  ann.Wait({"/k"});
  bob.Call(Op::kDelete, {"/k"});
  bob.Call(Op::kCompareSet, {"/k", "old", "new"});
  EXPECT_EQ(ann.Received(), "");
}

TEST_F(Waits, DuplicateKeysAndRepeatedWritesAnswerOnce) {
  ann.Wait({"/k", "/k", "/k"});
  bob.Send(EncodeList(Op::kMultiSet, {"/k", "1", "/k", "2"}));
  EXPECT_EQ(ann.Received(), kReady);
}

TEST_F(Waits, ADeleteDoesNotUndoATick) {
  ann.Wait({"/a", "/b"});
  bob.Wait({"/b", "/a"});
  eve.Set("/a", "");
  eve.Call(Op::kDelete, {"/a"});
  EXPECT_EQ(ann.Received() + bob.Received(), "");
  eve.Set("/b", "");
  EXPECT_EQ(ann.Received() + bob.Received(), kReady + kReady);
}

TEST_F(Waits, CancelIsAlwaysAnsweredAndNeverFollowed) {
  EXPECT_EQ(ann.Call(Op::kCancelWait), kCancelled);
  ann.Wait({"/k"});
  EXPECT_EQ(ann.Call(Op::kCancelWait), kCancelled);
  bob.Set("/k", "");
  EXPECT_EQ(ann.Received(), "");
}

TEST_F(Waits, AWakeUpThatBeatsTheCancelComesFirst) {
  ann.Wait({"/k"});
  bob.Set("/k", "");
  EXPECT_EQ(ann.Call(Op::kCancelWait), kReady + kCancelled);
}

TEST_F(Waits, AnyRequestEndsTheWaitOfAClientThatCannotCancel) {
  ann.Wait({"/n"});
  EXPECT_EQ(ann.Add("/n", 2), Int(2));
}

TEST_F(Waits, AWaiterThatLeavesTakesNobodyAlong) {
  ann.Wait({"/k"});
  {
    FakeClient leaver(store);
    leaver.Wait({"/other", "/k"});
    bob.Wait({"/k"});
  }
  EXPECT_EQ(store.keys.MostAwaitedKey(), "/k");
  eve.Set("/k", "");
  EXPECT_EQ(ann.Received() + bob.Received(), kReady + kReady);
  EXPECT_EQ(store.keys.MostAwaitedKey(), "");
}

TEST_F(Queues, AreFirstInFirstOut) {
  EXPECT_EQ(ann.Push("/q", "1"), "");
  ann.Push("/q", "");
  EXPECT_EQ(bob.Call(Op::kQueueLen, {"/q"}), Int(2));
  EXPECT_EQ(bob.Call(Op::kQueuePop, {"/q"}), Int(2) + Str("1"));
  EXPECT_EQ(bob.Call(Op::kQueuePop, {"/q"}), Int(1) + Str(""));
  EXPECT_EQ(bob.Call(Op::kQueuePop, {"/q"}), Int(0));
  EXPECT_EQ(bob.Check({"/q"}), kNotReady);
}

TEST_F(Queues, AreSeenOnlyByCheckAndWait) {
  ann.Push("/q", "item");
  EXPECT_EQ(ann.Check({"/q"}) + ann.Wait({"/q"}), kReady + kReady);
  EXPECT_EQ(ann.Get("/q"), Str(""));
  EXPECT_EQ(ann.Call(Op::kNumKeys) + ann.Call(Op::kListKeys), Int(0) + Int(0));
  EXPECT_EQ(ann.Call(Op::kDelete, {"/q"}), Int(0));
  ann.Set("/q", "plain");
  EXPECT_EQ(ann.Call(Op::kDelete, {"/q"}), Int(1));
  EXPECT_EQ(ann.Call(Op::kQueuePop, {"/q"}), Int(1) + Str("item"));
}

TEST_F(Queues, APushWakesOnlyTheOldestWaiterAndForgetsIt) {
  ann.Wait({"/q"});
  bob.Wait({"/q"});
  eve.Push("/q", "1");
  EXPECT_EQ(ann.Received(), kReady);
  EXPECT_EQ(bob.Received(), "");
  ann.Wait({"/unrelated"});
  eve.Push("/q", "2");
  EXPECT_EQ(ann.Received(), "");
  EXPECT_EQ(bob.Received(), kReady);
}

TEST_F(Queues, MixWithKeysInOneWait) {
  ann.Wait({"/q", "/k"});
  eve.Push("/q", "1");
  bob.Wait({"/q", "/k"});
  EXPECT_EQ(ann.Received() + bob.Received(), "");
  eve.Set("/k", "");
  EXPECT_EQ(ann.Received() + bob.Received(), kReady + kReady);
}

TEST_F(Barriers, TheLastCallerReleasesAllWaitsIncluded) {
  FakeClient watcher(store);
  EXPECT_EQ(watcher.Wait({"/b"}), "");
  EXPECT_EQ(ann.Barrier("/b", 3), "");
  EXPECT_EQ(bob.Barrier("/b", 3), "");
  EXPECT_EQ(ann.Received() + watcher.Received(), "");
  EXPECT_EQ(eve.Barrier("/b", 3), kReady);
  EXPECT_EQ(ann.Received() + bob.Received() + watcher.Received(), kReady + kReady + kReady);
}

TEST_F(Barriers, TheCountSurvivesACancelAndIsNeverReset) {
  ann.Barrier("/b", 2);
  EXPECT_EQ(ann.Call(Op::kCancelWait), kCancelled);
  EXPECT_EQ(bob.Barrier("/b", 2), kReady);
  EXPECT_EQ(ann.Barrier("/b", 2), kReady);
  EXPECT_EQ(ann.Get("/b"), Str("3"));
}

TEST_F(Barriers, AnOrdinaryWriteReleases) {
  ann.Barrier("/b", 9);
  EXPECT_EQ(bob.Add("/b", 0), Int(1));
  EXPECT_EQ(ann.Received(), kReady);
}

TEST_F(Barriers, NeedANumber) {
  ann.Set("/b", "abc");
  ann.Barrier("/b", 1);
  EXPECT_EQ(ann.error(), "cannot add to /b, which is no number");
}

}  // namespace
}  // namespace sdrv::store
