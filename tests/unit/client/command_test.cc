#include "client/host/command.h"

#include "client/host/network.h"
#include "common/base/text.h"
#include "tests/unit/errors.h"

namespace sdrv::client {
namespace {

TEST(Placeholders, OnlyWholeOnesAreReplacedAndOnlyOnce) {
  const auto filled =
      FillPlaceholders({"a{sdrv.X}{sdrv.Y}b", "{sdrv.}", "{sdrv.X", "{x} ${sdrv.X y}", ""},
                       [](const std::string& name) { return name == "X" ? "{sdrv.Y}" : "2"; });
  EXPECT_THAT(filled,
              testing::ElementsAre("a{sdrv.Y}2b", "{sdrv.}", "{sdrv.X", "{x} ${sdrv.X y}", ""));
}

TEST(GlooInterface, IsSetOnlyWhereTheOwnNameWouldMisleadGloo) {
  const auto interface_for = [](std::string_view own_name) {
    const auto addresses = AddressesFromText("10.1.0.2 10.2.0.2");
    return GlooInterface(AddressesFromText(own_name), addresses[0],
                         {{"eth0", addresses[0]}, {"ib0", addresses[1]}});
  };
  EXPECT_EQ(interface_for("10.1.0.2"), "");
  EXPECT_EQ(interface_for("10.2.0.2"), "");
  EXPECT_EQ(interface_for(""), "eth0");
  EXPECT_EQ(interface_for("127.0.1.1"), "eth0");
  EXPECT_EQ(interface_for("10.2.0.2 10.1.0.2"), "eth0");
}

}  // namespace
}  // namespace sdrv::client
