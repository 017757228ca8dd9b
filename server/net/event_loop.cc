#include "server/net/event_loop.h"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>

namespace sdrv::server {
namespace {

class ReadWatch {
 public:
  ReadWatch(asio::io_context& io, int fd, EventLoop::Callback callback)
      : descriptor_(io, fd), callback_(std::move(callback)) {}
  ReadWatch(const ReadWatch&) = delete;
  ReadWatch& operator=(const ReadWatch&) = delete;
  ~ReadWatch() { descriptor_.release(); }

  static void Arm(const std::weak_ptr<ReadWatch>& weak) {
    const auto watch = weak.lock();
    if (!watch) return;
    watch->descriptor_.async_wait(asio::posix::descriptor_base::wait_read,
                                  [weak](const std::error_code& error) {
                                    if (const auto alive = weak.lock(); alive && !error) {
                                      alive->callback_();
                                    }
                                    if (!error) Arm(weak);
                                  });
  }

 private:
  asio::posix::stream_descriptor descriptor_;
  EventLoop::Callback callback_;
};

}  // namespace

struct EventLoop::Context {
  asio::io_context io{1};
};

struct EventLoop::Timer::State {
  asio::steady_timer timer;
  Callback callback;
  TimePoint due = kNever;
};

EventLoop::Timer::Timer(EventLoop& loop, Callback callback)
    : state_(std::make_shared<State>(
          State{asio::steady_timer(loop.context_->io), std::move(callback)})) {}

void EventLoop::Timer::CallBy(TimePoint deadline) {
  if (deadline >= state_->due) return;
  state_->due = deadline;
  state_->timer.expires_at(deadline);
  state_->timer.async_wait([weak = std::weak_ptr(state_)](const std::error_code& error) {
    if (const auto state = weak.lock(); state && !error) {
      state->due = kNever;
      state->callback();
    }
  });
}

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}

EventLoop::~EventLoop() = default;

EventLoop::Subscription EventLoop::WhileReadable(int fd, Callback callback) {
  auto watch = std::make_shared<ReadWatch>(context_->io, fd, std::move(callback));
  ReadWatch::Arm(watch);
  return watch;
}

void EventLoop::Post(Callback callback) { asio::post(context_->io, std::move(callback)); }

void EventLoop::Run() {
  const auto until_stopped = asio::make_work_guard(context_->io);
  context_->io.run();
}

void EventLoop::Stop() { context_->io.stop(); }

}  // namespace sdrv::server
