#pragma once

#include <functional>
#include <memory>

#include "common/base/clock.h"

namespace sdrv::server {

/// The server's one thread. This is all that the server needs of Asio, which is slow to compile.
class EventLoop {
 public:
  using Callback = std::function<void()>;
  /// Its callback is not called once this has been destroyed.
  using Subscription = std::shared_ptr<void>;

  class Timer {
   public:
    Timer(EventLoop& loop, Callback callback);
    /// Makes sure of a call by `deadline`; a call that was due earlier stays due.
    void CallBy(TimePoint deadline);

   private:
    struct State;
    std::shared_ptr<State> state_;
  };

  EventLoop();
  ~EventLoop();

  /// `fd` must stay open for as long as the subscription lives.
  [[nodiscard]] Subscription WhileReadable(int fd, Callback callback);

  /// The only call that another thread may make.
  void Post(Callback callback);

  void Run();
  void Stop();

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace sdrv::server
