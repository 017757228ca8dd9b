#include "client/connect/spawn.h"

#include <fcntl.h>
#include <gtest/gtest.h>

namespace sdrv::client {
namespace {

TEST(SpawnedServer, ItsLastWordsAreTheLastLineOfItsStderr) {
  Pipe errors = Pipe::Open();
  fcntl(errors.read_end.get(), F_SETFL, O_NONBLOCK);
  SpawnedServer server{.errors = std::move(errors.read_end)};
  EXPECT_EQ(server.LastWords(), "");

  WriteAll(errors.write_end.get(), "noise\nsdrv: epoll: Too many open files\n");

  EXPECT_EQ(server.LastWords(), "epoll: Too many open files");
  EXPECT_EQ(server.LastWords(), "epoll: Too many open files");
}

}  // namespace
}  // namespace sdrv::client
