#include "server/net/store_service.h"

#include <optional>

#include "server/store/session.h"

namespace sdrv::server {
namespace {

/// How long silence must follow opcode 8 to prove a DELETE. PyTorch 2.1 sends a short key together
/// with what follows it, while the kernel may hold back the rest of a long one for 200 ms.
Duration AmbiguityGrace(std::size_t key_bytes) { return key_bytes < 1400 ? 100ms : 500ms; }

}  // namespace

class StoreService::Client : public Protocol {
 public:
  Client(std::shared_ptr<StoreService> service, Connection& connection)
      : service_(std::move(service)), session_(service_->store_, connection) {
    service_->clients_.insert(&connection);
  }
  ~Client() override { service_->clients_.erase(&session_.connection); }

  std::variant<NeedMore, Malformed, std::size_t> OnInput(std::string_view input) override {
    grace_.reset();
    auto result = session_.Serve(input, session_.connection.reply());
    if (const auto* consumed = std::get_if<std::size_t>(&result)) return *consumed;
    if (const auto* more = std::get_if<NeedMore>(&result)) return *more;
    if (auto* malformed = std::get_if<Malformed>(&result)) return std::move(*malformed);

    grace_.emplace(service_->board_.loop(), [this] {
      session_.SettleAmbiguity();
      session_.connection.Resume();
    });
    grace_->CallBy(Clock::now() + AmbiguityGrace(std::get<store::Ambiguous>(result).key_bytes));
    return NeedMore{input.size() + 1};
  }

  bool OnEndOfInput() override {
    if (grace_) session_.SettleAmbiguity();
    return grace_.has_value();
  }

  store::Budget* budget() override { return &service_->store_.budget; }

 private:
  struct Session : store::Session {
    Session(store::Store& store, Connection& own)
        : store::Session(store, own.peer()), connection(own) {}
    void OnReady() override { connection.Send({&c10d::kReady, 1}); }
    Connection& connection;
  };

  std::shared_ptr<StoreService> service_;
  Session session_;
  std::optional<EventLoop::Timer> grace_;
};

std::unique_ptr<Protocol> StoreService::Serve(Connection& connection) {
  return std::make_unique<Client>(shared_from_this(), connection);
}

void StoreService::CloseConnections() {
  for (Connection* const connection : clients_) connection->Close();
}

}  // namespace sdrv::server
