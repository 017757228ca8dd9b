#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "common/base/environment.h"
#include "common/os/file.h"

namespace sdrv {

/// What schedulers and terminals send to end a job or to warn it.
inline constexpr std::initializer_list<int> kJobSignals = {SIGTERM, SIGINT,  SIGHUP,
                                                           SIGQUIT, SIGUSR1, SIGUSR2};
inline bool IsWarningSignal(int signal) { return signal == SIGUSR1 || signal == SIGUSR2; }

/// "SIGKILL", or "signal 47".
std::string SignalName(int signal);

/// The job signals and SIGCHLD, delivered through a descriptor instead of handlers.
class SignalQueue {
 public:
  struct Signal {
    int number;
    bool from_terminal;
  };

  SignalQueue();
  int fd() const { return fd_.get(); }
  std::optional<Signal> Next() const;
  /// In a child, before exec: puts back the signal state that this process started with.
  void Restore() const;

 private:
  Fd fd_;
  sigset_t original_mask_{};
  bool children_were_ignored_;
};

/// Some fields of /proc/PID/stat.
struct ProcessInfo {
  std::string name;
  bool zombie = false;
  pid_t parent = 0;
  bool forked_without_exec = false;
  std::uint64_t start_ticks = 0;  ///< With the pid, identifies a process for good.
  int wait_status = 0;            ///< Of a zombie.
};
std::optional<ProcessInfo> InspectProcess(pid_t pid);
/// `root` and all its descendants, parents first.
std::vector<pid_t> ProcessTree(pid_t root);
std::vector<std::string> CommandOf(pid_t pid);
/// What a process's descriptor refers to, such as "/dev/pts/3"; empty if unknown.
std::string DescriptorTarget(pid_t pid, int fd);
/// The same, but empty unless it is a file.
std::string OutputFile(pid_t pid, int fd);

pid_t Fork();
/// Changes what ps and pkill take this process for, as far as the old name has room.
void RenameProcess(const char* name);

/// Searches `environment`'s PATH and execs. Returns the errno if that fails.
int Exec(const std::vector<std::string>& command, const Environment& environment);

/// Like Exec, but a failure is logged and ends the process as a shell would, with 126 or 127.
[[noreturn]] void ExecOrExit(const std::vector<std::string>& command,
                             const Environment& environment);

/// The status that a shell would report for a result of waitpid.
int ShellStatus(int wait_status);

/// Keeps a socket from becoming descriptor 0, 1 or 2. The placeholders do not survive exec.
void OccupyClosedStdio();
void RedirectToNull(std::initializer_list<int> fds);

/// Closes what the caller handed down, except stdio, so that no pipe of theirs is held.
void CloseInheritedDescriptors();
/// Never closes stdio.
void CloseDescriptorsIf(const std::function<bool(int)>& doomed);

}  // namespace sdrv
