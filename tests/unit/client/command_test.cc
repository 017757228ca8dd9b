#include "client/host/command.h"

#include "client/frameworks/node_launcher.h"
#include "client/host/network.h"
#include "common/base/text.h"
#include "tests/unit/errors.h"

namespace sdrv::client {
namespace {

using testing::HasSubstr;

std::string Completed(std::string_view command) {
  const auto words = Split(command, " ");
  const NodePlace place{
      .node_rank = 1, .node_count = 2, .master_addr = "10.0.0.1", .master_port = 99};
  return Join(CompleteNodeLauncher({words.begin(), words.end()}, place, {}), " ");
}

TEST(Placeholders, OnlyWholeOnesAreReplacedAndOnlyOnce) {
  const auto filled =
      FillPlaceholders({"a{sdrv.X}{sdrv.Y}b", "{sdrv.}", "{sdrv.X", "{x} ${sdrv.X y}", ""},
                       [](const std::string& name) { return name == "X" ? "{sdrv.Y}" : "2"; });
  EXPECT_THAT(filled,
              testing::ElementsAre("a{sdrv.Y}2b", "{sdrv.}", "{sdrv.X", "{x} ${sdrv.X y}", ""));
}

TEST(NodeLauncher, TorchrunGetsTheFlagsThatAreMissing) {
  EXPECT_EQ(Completed("/env/bin/torchrun --master-port=5 -m train --nnodes 9"),
            "/env/bin/torchrun --nnodes 2 --node_rank 1 --master_addr 10.0.0.1 --master-port=5 -m "
            "train --nnodes 9");
  EXPECT_THAT(Completed("python3 -u -m torch.distributed.run t.py"),
              HasSubstr("run --nnodes 2 --node_rank 1"));
  EXPECT_EQ(Completed("python train.py torchrun"), "python train.py torchrun");
}

TEST(NodeLauncher, AFlagThatContradictsTheWorldIsAnError) {
  EXPECT_EQ(ErrorOf([] { Completed("torchrun --node-rank 0 t.py"); }),
            "torchrun: --node_rank 0 contradicts the world, in which it is 1; leave it out");
  EXPECT_THAT(ErrorOf([] { Completed("torchrun --standalone t.py"); }), HasSubstr("has 2 nodes"));
  EXPECT_THAT(ErrorOf([] { Completed("accelerate launch --cpu --num_machines=3 t.py"); }),
              HasSubstr("--num_machines 3"));
  EXPECT_THAT(ErrorOf([] { Completed("accelerate launch --num_processes 3 t.py"); }),
              HasSubstr("--num_processes 3"));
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
