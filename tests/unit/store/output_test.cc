#include <gtest/gtest.h>

#include "tests/unit/store/fake_client.h"

namespace sdrv::store {
namespace {

struct Outputs : testing::Test {
  Value Make(const std::string& bytes) {
    Value value;
    EXPECT_TRUE(value.Assign(bytes, budget));
    return value;
  }

  /// Queues small, large and absent values, and returns what should be sent.
  std::string Fill(const std::string& head) {
    std::string expected = output.bytes() = head;
    char filler = 'a';
    for (const std::size_t size : {3, 0, 2500, 2000, 2000, 2000, 2100, 2100, 1}) {
      const std::string bytes(size, filler++);
      output.Add(size == 0 ? Value() : Make(bytes));
      expected += Str(bytes);
    }
    return expected;
  }

  Budget budget{1U << 20U};
  Output output;
};

TEST_F(Outputs, TheRestResumesWhereTheSocketStopped) {
  for (const char* head : {"", "head"}) {
    for (std::size_t taken = 0; taken < 12'700; taken += taken < 40 ? 1 : 97) {
      const std::string expected = Fill(head);
      const std::string first = Drain(output, taken);
      Output rest = output.TakeRest();
      EXPECT_TRUE(output.empty());
      ASSERT_TRUE(first + Drain(rest) == expected) << taken;
      EXPECT_EQ(budget.used_bytes, 0U);
    }
  }
}

TEST_F(Outputs, SmallValuesShareASliceAndLargeOnesAreNotCopied) {
  const Value large = Make(std::string(100'000, 'x'));
  output.Add(Make("a"));
  output.Add(Make("b"));
  output.Add(large);
  std::array<iovec, 8> slices{};
  std::array<char, 4096> staging{};
  ASSERT_EQ(output.Gather(slices, staging), 2U);
  EXPECT_EQ(std::string_view(staging.data(), slices[0].iov_len), Str("a") + Str("b"));
  EXPECT_EQ(slices[1].iov_base, large.wire().data());
}

TEST_F(Outputs, AWriteLeavesAnUnsentReplyAlone) {
  Value value = Make("old");
  output.Add(value);
  ASSERT_TRUE(value.Assign("new", budget));
  output.Add(value);
  ASSERT_TRUE(value.Append("er", budget));
  EXPECT_EQ(Drain(output), Str("old") + Str("new"));
  EXPECT_EQ(value.bytes(), "newer");
}

TEST_F(Outputs, AValueThatShrinksGivesItsRoomBack) {
  Value value = Make(std::string(100'000, 'x'));
  ASSERT_TRUE(value.Assign("", budget));
  EXPECT_LT(budget.used_bytes, 200U);
}

}  // namespace
}  // namespace sdrv::store
