#include "client/trainers/output.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>

#include "client/trainers/line_prefixer.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace sdrv::client {
namespace {

constexpr int kPatienceWithReaderMs = 10'000;

/// One trainer's stdout or stderr on its way to ours, and to its file if it has one.
struct Stream {
  Fd source;
  int target;
  Fd file;
  LinePrefixer lines;

  /// Returns the number of bytes copied.
  std::size_t Copy() {
    std::array<char, 65536> buffer;
    const ssize_t count = read(source.get(), buffer.data(), buffer.size());
    if (count <= 0) {
      source.Close();
      return 0;
    }
    const std::string_view bytes(buffer.data(), static_cast<std::size_t>(count));
    if (file) WriteAll(file.get(), bytes);
    const std::string pieces = lines.Feed(bytes);
    Write(pieces + lines.Peek());
    return bytes.size();
  }

  /// A pipe keeps a write whole only up to PIPE_BUF, and other supervisors may share ours.
  void Write(std::string_view pieces) const {
    while (!pieces.empty()) {
      std::size_t end = pieces.find_last_of("\r\n", PIPE_BUF - 1);
      if (end == std::string_view::npos) end = pieces.find_first_of("\r\n");
      if (!WriteAll(target, pieces.substr(0, end + 1))) return;
      pieces.remove_prefix(end + 1);
    }
  }
};

[[noreturn]] void CopyStreams(std::vector<Stream>& streams, int control) {
  RenameProcess("sdrv-tee");
  CloseDescriptorsIf([&](int fd) {
    return fd != control && std::ranges::none_of(streams, [&](const Stream& s) {
             return fd == s.source.get() || fd == s.file.get();
           });
  });
  std::vector<pollfd> fds(streams.size() + 1, {.fd = control, .events = POLLIN});
  while (fds.back().revents == 0) {
    for (std::size_t i = 0; i < streams.size(); ++i) fds[i].fd = streams[i].source.get();
    if (poll(fds.data(), fds.size(), -1) < 0) continue;
    for (std::size_t i = 0; i < streams.size(); ++i) {
      if (fds[i].revents != 0) streams[i].Copy();
    }
  }
  // Only what is there now: a daemon that a trainer left may hold a pipe open for good.
  for (Stream& stream : streams) {
    int left = 0;
    ioctl(stream.source.get(), FIONREAD, &left);
    while (left > 0 && stream.source) left -= static_cast<int>(stream.Copy());
    stream.Write(stream.lines.Finish());
  }
  _exit(0);
}

Fd OpenLogFile(const std::string& directory, const Trainer& trainer) {
  const std::string folder = fmt::format("{}/attempt-{}", directory, trainer.attempt);
  MakeDirectories(folder, 0777);
  const std::string path = fmt::format("{}/rank-{}.log", folder, trainer.rank);
  // Appending keeps the output of a requeued job's earlier run.
  Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) FailErrno("cannot write " + path);
  return file;
}

Fd Duplicate(const Fd& fd) { return Fd(fd ? fcntl(fd.get(), F_DUPFD_CLOEXEC, 0) : -1); }

}  // namespace

std::string WorldLogDirectory(const std::string& log_dir, const std::string& world_id) {
  return log_dir + "/" + FileNamePart(world_id);
}

Output::Output(const Options& options, const std::string& world_id,
               const std::vector<Trainer>& trainers) {
  std::vector<Stream> streams;
  for (const Trainer& trainer : trainers) {
    const Fd file = options.log_dir.empty()
                        ? Fd()
                        : OpenLogFile(WorldLogDirectory(options.log_dir, world_id), trainer);
    const auto open_end = [&](int target) {
      if (!options.tee) return Duplicate(file);
      Pipe pipe = Pipe::Open();
      streams.push_back({std::move(pipe.read_end), target, Duplicate(file),
                         LinePrefixer(fmt::format("[{}] ", trainer.rank))});
      return std::move(pipe.write_end);
    };
    ends_.push_back({open_end(STDOUT_FILENO), open_end(STDERR_FILENO)});
  }
  if (!options.tee) return;
  std::array<int, 2> control{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control.data()) != 0) {
    FailErrno("cannot create a socket");
  }
  copier_ = Fd(control[0]);
  const Fd theirs(control[1]);
  if (Fork() == 0) CopyStreams(streams, theirs.get());
}

Output::~Output() {
  if (!copier_) return;
  shutdown(copier_.get(), SHUT_WR);
  pollfd done{.fd = copier_.get(), .events = POLLIN};
  poll(&done, 1, kPatienceWithReaderMs);
}

void Output::Attach(std::size_t index) const {
  const Ends& ends = ends_[index];
  if (!ends.out) return;
  dup2(ends.out.get(), STDOUT_FILENO);
  dup2(ends.err.get(), STDERR_FILENO);
}

}  // namespace sdrv::client
