#include "common/base/host_list.h"

#include <random>

#include "common/base/text.h"
#include "tests/unit/errors.h"

namespace sdrv {
namespace {

using testing::HasSubstr;

std::string Expanded(std::string_view list) { return Join(ParseHostList(list), " "); }

TEST(HostList, ExpandsAsSlurmDoes) {
  EXPECT_EQ(Expanded("gpu[001-003,007]"), "gpu001 gpu002 gpu003 gpu007");
  EXPECT_EQ(Expanded("n[8-11]"), "n8 n9 n10 n11");
  EXPECT_EQ(Expanded("n[098-101]"), "n098 n099 n100 n101");
  EXPECT_EQ(Expanded("n[1-003],m[001-0002]"), "n1 n2 n3 m001 m002");
  EXPECT_EQ(Expanded("n[1,01,001]"), "n1 n01 n001");
  EXPECT_EQ(Expanded("a b,,c\n"), "a b c");
  EXPECT_EQ(Expanded("n[2,1-2]"), "n2 n1 n2");
  EXPECT_EQ(Expanded("n[01-02]-ib"), "n01-ib n02-ib");
  EXPECT_EQ(Expanded("x[1-2]c[0-1]b[0-1]"),
            "x1c0b0 x1c0b1 x2c0b0 x2c0b1 x1c1b0 x1c1b1 x2c1b0 x2c1b1");
}

TEST(HostList, RefusesWhatIsMalformedOrHuge) {
  for (const char* list :
       {"n[3-1]", "n[]", "n[1,]", "n[a-c]", "n[1-5:2]", "n[[1-2]]", "n[1-3", "n1]"}) {
    EXPECT_THAT(ErrorOf([&] { ParseHostList(list); }), HasSubstr("is not a host list")) << list;
  }
  for (const char* list : {"n[0-65536]", "a[0-65535]b[0-65535]c[0-65535]d[0-65535]e[0-65535]"}) {
    EXPECT_THAT(ErrorOf([&] { ParseHostList(list); }), HasSubstr("more than the limit")) << list;
  }
}

TEST(HostList, FormattingThenExpandingChangesNothing) {
  std::mt19937 random(1);
  const std::vector<std::string> prefixes{"n", "n0", "gpu-", "", "r1n", "login"};
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::string> hosts;
    for (auto runs = random() % 4; runs > 0; --runs) {
      const std::string& prefix = prefixes[random() % prefixes.size()];
      const auto width = random() % 4;
      const auto first = random() % 110;
      if (prefix == "login") hosts.push_back(prefix);
      for (auto n = first, end = first + (random() % 5); n < end; ++n) {
        hosts.push_back(fmt::format("{}{:0{}}", prefix, n, width));
      }
    }
    ASSERT_EQ(ParseHostList(FormatHostList(hosts)), hosts) << FormatHostList(hosts);
  }
  EXPECT_EQ(FormatHostList({"gpu017", "gpu023", "n9", "n10", "solo1"}),
            "gpu[017,023],n[9-10],solo1");
}

TEST(HostList, LongListsAreCutAtAComma) {
  std::vector<std::uint32_t> ranks;
  for (std::uint32_t rank = 0; rank < 1000; rank += 2) ranks.push_back(rank);
  EXPECT_THAT(ShortList(FormatRanges(ranks)),
              testing::MatchesRegex("0,2,4,[0-9,]{80,95},\\.\\.\\."));
  EXPECT_THAT(ShortList("n[" + FormatRanges(ranks) + "]"), testing::EndsWith(",...]"));
  EXPECT_EQ(FormatRanges({0, 1, 2, 3, 7}), "0-3,7");
}

TEST(HostList, NamesCompareAsPeopleReadThem) {
  EXPECT_TRUE(NaturalLess("n9", "n10"));
  EXPECT_FALSE(NaturalLess("r2n1", "r1n10"));
  EXPECT_TRUE(SameHost("NODE1", "node1.example.org"));
  EXPECT_FALSE(SameHost("node1.a.org", "node1.b.org"));
  EXPECT_FALSE(SameHost("node1", "node10"));
  EXPECT_FALSE(SameHost("10", "10.0.0.1"));
}

}  // namespace
}  // namespace sdrv
