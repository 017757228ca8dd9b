#include <gtest/gtest.h>

#include <vector>

#include "tests/unit/store/fake_client.h"

namespace sdrv::store {
namespace {

/// Literal opcodes, so that a renumbering in the server cannot pass unnoticed.
std::string Raw(char opcode, const std::string& fields = "") { return opcode + fields; }

struct Conversation {
  void Add(const std::string& request, const std::string& reply) {
    requests += request;
    replies += reply;
  }
  std::string requests;
  std::string replies;
};

/// The operations that all dialects have, numbered from `set`.
void AddCommonOperations(Conversation& talk, char set) {
  const auto nth = [&](int n, const std::string& fields) {
    return Raw(static_cast<char>(set + n), fields);
  };
  talk.Add(nth(0, Str("/k") + Str("v")), "");
  talk.Add(nth(1, Str("/k") + Str("v") + Str("w")), Str("w"));
  talk.Add(nth(2, Str("/k")), Str("w"));
  talk.Add(nth(3, Str("/n") + Int(5)), Int(5));
  talk.Add(nth(4, Int(2) + Str("/k") + Str("/absent")), kNotReady);
  talk.Add(nth(5, Int(2) + Str("/k") + Str("/n")), kReady);
  talk.Add(nth(6, ""), Int(2));
}

void AddOperationsOf21(Conversation& talk, char set) {
  const auto nth = [&](int n, const std::string& fields) {
    return Raw(static_cast<char>(set + n), fields);
  };
  AddCommonOperations(talk, set);
  talk.Add(nth(7, Str("/n")), Int(1));
  talk.Add(nth(8, Str("/k") + Str("x")), "");
  talk.Add(nth(10, Int(2) + Str("/k2") + Str("") + Str("/k3") + Str("z")), "");
  talk.Add(nth(9, Int(3) + Str("/k") + Str("/k2") + Str("/k3")), Str("wx") + Str("") + Str("z"));
  talk.Add(nth(11, ""), kCancelled);
}

void ExpectAnySplitToWork(const Conversation& talk, Dialect old_dialect = Dialect::kOld) {
  const std::string_view requests = talk.requests;
  for (std::size_t cut = 0; cut <= requests.size(); ++cut) {
    Store store({.old_dialect = old_dialect}, 0);
    RawClient client(store);
    std::string replies = client.Send(requests.substr(0, cut));
    replies += client.Send(requests.substr(cut));
    ASSERT_EQ(replies, talk.replies) << "cut at " << cut << ": " << client.error();
  }
  Store store({.old_dialect = old_dialect}, 0);
  RawClient client(store);
  std::string replies;
  for (const char byte : requests) replies += client.Send({&byte, 1});
  EXPECT_EQ(replies, talk.replies);
}

TEST(Dialects, CurrentSplitOrJoinedAnywhere) {
  Conversation talk;
  talk.Add(Raw(0, "\xce\xf7\x85\x3c"), "");
  talk.Add(Raw(13, "ping"), "ping");
  talk.Add(Raw(17), Int(0));
  AddOperationsOf21(talk, 1);
  talk.Add(Raw(14, Str("/q") + Str("x")), "");
  talk.Add(Raw(16, Str("/q")), Int(1));
  talk.Add(Raw(15, Str("/q")), Int(1) + Str("x"));
  talk.Add(Raw(18, Str("/b") + Int(1)), kReady);
  ExpectAnySplitToWork(talk);
}

TEST(Dialects, Torch21SplitOrJoinedAnywhere) {
  Conversation talk;
  AddOperationsOf21(talk, 0);
  ExpectAnySplitToWork(talk);
  ExpectAnySplitToWork(talk, Dialect::kTorch21);
}

TEST(Dialects, Torch113SplitOrJoinedAnywhere) {
  Conversation talk;
  AddCommonOperations(talk, 0);
  ExpectAnySplitToWork(talk);
  talk.Add(Raw(8, Str("/n")), Int(1));
  talk.Add(Raw(8, Str("/n")), Int(0));
  ExpectAnySplitToWork(talk, Dialect::kTorch113);
}

TEST(Dialects, SilenceAfterOpcode8MeansDeleteFromThenOn) {
  Store store({}, 0);
  RawClient client(store);
  EXPECT_EQ(client.Send(Raw(0, Str("/k") + Str("v")) + Raw(8, Str("/k"))), "");
  EXPECT_TRUE(client.ambiguous());
  client.AssumeTorch113();
  EXPECT_EQ(client.Send(""), Int(1));
  EXPECT_EQ(client.Send(Raw(8, Str("/k"))), Int(0));
}

TEST(Dialects, AByteAfterOpcode8MeansAppendFromThenOn) {
  Store store({}, 0);
  RawClient client(store);
  client.Send(Raw(8, Str("/k")));
  EXPECT_TRUE(client.ambiguous());
  client.Send(Str("a") + Raw(8, Str("/k")));
  EXPECT_FALSE(client.ambiguous());
  EXPECT_EQ(client.Send(Str("b") + Raw(2, Str("/k"))), Str("ab"));
}

TEST(Dialects, OpcodesOf21SettleOpcode8) {
  for (const std::string& proof : {Raw(7, Str("/k")), Raw(9, Int(0)), Raw(10, Int(0)), Raw(11)}) {
    Store store({}, 0);
    RawClient client(store);
    client.Send(proof + Raw(8, Str("/k")));
    EXPECT_FALSE(client.ambiguous());
    EXPECT_EQ(client.error(), "");
  }
}

TEST(Dialects, AllShareOneStoreWhateverIsForced) {
  Store store({.old_dialect = Dialect::kTorch113}, 0);
  RawClient old(store);
  FakeClient current(store);
  old.Send(Raw(5, Int(1) + Str("/k")));
  current.Set("/k", "v");
  EXPECT_EQ(old.Send(Raw(2, Str("/k"))), kReady + Str("v"));
}

TEST(Dialects, NonsenseCostsTheConnection) {
  const std::string validate(c10d::kValidate);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {validate + Raw(19), "unknown operation 19"},
      {validate + validate, "unknown operation 0"},
      {Raw(12), "unknown operation 12"},
      {"GET / HTTP/1.1", "unknown operation 71"},
      {Raw(0, "\xce\xf7\x85\x3d"), "a wrong magic number, or a key over the limit"}};
  for (const auto& [bytes, reason] : cases) {
    Store store({}, 0);
    RawClient client(store);
    EXPECT_EQ(client.Send(bytes), "");
    EXPECT_EQ(client.error(), reason);
  }
}

}  // namespace
}  // namespace sdrv::store
